module github.com/culprit-go/culprit/e2e

go 1.26.0

replace github.com/culprit-go/culprit => ../
