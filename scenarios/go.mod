module example.com/scenarios

go 1.26.0

replace github.com/culprit-go/culprit => ../

require google.golang.org/protobuf v1.36.12 // indirect
