package stats

import (
	"math"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestMeterAgreesWithAListOfEverySecond(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var m Meter
		var seconds []uint64
		now := time.Unix(1e9, 0)
		m.Tick(now)
		for range rapid.IntRange(1, 8).Draw(t, "phases") {
			rate := rapid.SampledFrom([]uint64{0, 1, 30000}).Draw(t, "rate")
			step := rapid.SampledFrom([]int{1, 1, 7, 100}).Draw(t, "seconds between ticks")
			for range rapid.IntRange(1, 400).Draw(t, "ticks") {
				for range step {
					m.Add(rate)
					seconds = append(seconds, rate)
				}
				now = now.Add(time.Duration(step) * time.Second)
				m.Tick(now)
			}
			got := m.Rate()
			for window, average := range map[int]float64{60: got.M1, 300: got.M5, 900: got.M15} {
				recent, sum := seconds[max(0, len(seconds)-window):], uint64(0)
				for _, n := range recent {
					sum += n
				}
				if want := float64(sum) / float64(len(recent)); math.Abs(average-want) > 1e-6 {
					t.Fatalf("over %d s: %v, want %v", window, average, want)
				}
			}
			if len(m.marks) > 902 {
				t.Fatalf("%d marks are kept", len(m.marks))
			}
		}
	})
}

func TestMeterHasNoRateUntilTimePasses(t *testing.T) {
	var m Meter
	now := time.Now()
	for _, at := range []time.Time{now, now, now.Add(-time.Hour)} {
		m.Add(1)
		m.Tick(at)
	}
	if got := m.Rate(); got != (Rate{Total: 3}) {
		t.Errorf("got %+v", got)
	}
}

func TestPlusKeepsTheFieldsApart(t *testing.T) {
	usage := func(k float64) Usage {
		rate := func(n float64) Rate { return Rate{uint64(k * n), k * (n + 1), k * (n + 2), k * (n + 3)} }
		return Usage{rate(10), rate(20), rate(30), rate(40), rate(50)}
	}
	if got := usage(1).Plus(usage(2)); got != usage(3) {
		t.Errorf("got %+v", got)
	}
}
