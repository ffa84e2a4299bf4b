module github.com/culprit-go/culprit/bench

go 1.26.0

replace github.com/culprit-go/culprit => ../
