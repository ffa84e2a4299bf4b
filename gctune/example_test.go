package gctune_test

import (
	"fmt"
	"log/slog"

	"github.com/culprit-go/culprit/gctune"
)

func Example() {
	tuner, err := gctune.Start(gctune.Config{
		OnPressure: func(p gctune.Pressure) { slog.Warn("memory", "short", p.High, "bytes", p.Excess) },
	})
	if err != nil {
		panic(err)
	}
	defer tuner.Close()

	fmt.Println("tuning, with a GOGC of", tuner.Stats().GOGC)
}
