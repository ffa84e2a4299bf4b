module example.com/scenarios

go 1.26.0

replace github.com/culprit-go/culprit => ../

require (
	github.com/culprit-go/culprit v0.0.0-00010101000000-000000000000
	google.golang.org/protobuf v1.36.12
)

require golang.org/x/sys v0.50.0 // indirect
