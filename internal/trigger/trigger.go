package trigger

import (
	"fmt"
	"strconv"
	"time"
)

// Reason says why a signal fired.
type Reason string

// The reasons.
const (
	Rise    Reason = "rise"    // it jumped above its baseline
	Level   Reason = "level"   // it reached its absolute level
	Growth  Reason = "growth"  // it has grown steadily
	Heading Reason = "heading" // memory will soon reach its limit
	Running Reason = "running" // an operation is overdue and has not ended
)

// Unit says how to read a value.
type Unit string

// The units.
const (
	Share          Unit = "share" // of the limit, from 0 to 1
	Bytes          Unit = "bytes"
	BytesPerSecond Unit = "bytes/s"
	Seconds        Unit = "seconds"
	Count          Unit = "count"
)

// Format returns a value as people write it.
func (u Unit) Format(v float64) string {
	switch u {
	case Share:
		return fmt.Sprintf("%.0f%%", 100*v)
	case Bytes:
		if v >= 10<<30 {
			return fmt.Sprintf("%.0f GiB", v/(1<<30))
		}
		return fmt.Sprintf("%.0f MiB", v/mib)
	case BytesPerSecond:
		return Bytes.Format(v) + "/s"
	case Seconds:
		d, unit := time.Duration(v*float64(time.Second)), time.Duration(1)
		for d/unit >= 1000 {
			unit *= 10
		}
		return d.Round(unit).String()
	default:
		return strconv.FormatFloat(v, 'f', 0, 64)
	}
}

// Trigger is one cause of an incident, as incidents store it.
type Trigger struct {
	// Signal is a Signal's name, or one of the causes that package incident names.
	Signal string    `json:"signal"`
	Reason Reason    `json:"reason,omitempty"`
	Time   time.Time `json:"time"`
	// Since is when the trouble began, as far as the samples show.
	Since     time.Time `json:"since,omitzero"`
	Unit      Unit      `json:"unit,omitempty"`
	Value     float64   `json:"value,omitempty"`
	Baseline  float64   `json:"baseline,omitempty"`
	Threshold float64   `json:"threshold,omitempty"`
	// Operation is the route or tracked name, for latency. Function is on the stack of a goroutine that runs it.
	Operation string `json:"operation,omitempty"`
	Function  string `json:"function,omitempty"`
	// Note is the text given with a capture by hand, or what is known of a process's end.
	Note string `json:"note,omitempty"`
	// Echo says that a related signal has just fired for what is surely the same fault. Such a trigger joins an
	// incident that is still open, and does not start one.
	Echo bool `json:"-"`
}

// String says what happened in a few words.
func (t Trigger) String() string {
	name, value := t.Signal, t.Unit.Format(t.Value)
	if t.Operation != "" {
		name += " of " + strconv.Quote(t.Operation)
	}
	if t.Signal == Stuck.String() {
		return fmt.Sprintf("a lock has made no progress, with %s waiting", value)
	}
	switch t.Reason {
	case Rise:
		return fmt.Sprintf("%s rose from %s to %s", name, t.Unit.Format(t.Baseline), value)
	case Level:
		return fmt.Sprintf("%s reached %s", name, value)
	case Growth:
		return fmt.Sprintf("%s grew steadily from %s to %s in %s", name, t.Unit.Format(t.Baseline), value, t.Time.Sub(t.Since).Round(time.Second))
	case Heading:
		return fmt.Sprintf("%s is at %s of its limit and climbing", name, value)
	case Running:
		return fmt.Sprintf("%q has been running for %s", t.Operation, value)
	}
	if t.Note != "" {
		return name + ": " + t.Note
	}
	return name
}
