module example.com/scenarios

go 1.26.0

replace github.com/culprit-go/culprit => ../
