package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/culprit-go/culprit/internal/diagnose"
	"github.com/culprit-go/culprit/internal/evidence"
	"github.com/culprit-go/culprit/internal/incident"
	"github.com/culprit-go/culprit/internal/report"
	"github.com/culprit-go/culprit/internal/source"
)

func newIncidents() *cobra.Command {
	var since, format string
	cmd := &cobra.Command{
		Use:   "incidents [flags] DIR",
		Short: "List the recorder's incidents, each with its verdict",
		Long: `Incidents lists what the recorder has saved in or under DIR, oldest first: when, what set it off, and the verdict
in one line. Crashes and kills that no later start has filed are listed too, as are processes that simply ended.`,
		Example: `  culprit incidents /var/lib/shop/incidents
  culprit incidents --since 2h incidents`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			from, err := parseSince(since, time.Now())
			if err != nil {
				return err
			}
			if format != "text" && format != "json" {
				return fmt.Errorf("unknown --format %q; use text or json", format)
			}
			rows, err := listIncidents(cmd.Context(), args[0], from, cmd.ErrOrStderr())
			if err != nil {
				return err
			}
			if format == "json" {
				return writeIncidentsJSON(cmd.OutOrStdout(), rows)
			}
			if len(rows) == 0 {
				warn(cmd.ErrOrStderr(), strings.TrimSuffix("there are no incidents in "+args[0]+" since "+since, " since "))
				return nil
			}
			return writeIncidents(cmd.OutOrStdout(), rows)
		},
	}
	cmd.Flags().StringVar(&since, "since", "", "only those after `WHEN`: an age such as 90m or 7d, or a time such as \"2026-03-01 14:00\"")
	cmd.Flags().StringVar(&format, "format", "text", "`format` of the list: text or json")
	return cmd
}

// parseSince reads an age or a time. A time without a zone is local, as the list's are.
func parseSince(text string, now time.Time) (time.Time, error) {
	if text = strings.TrimSpace(text); text == "" {
		return time.Time{}, nil
	}
	if age, err := time.ParseDuration(text); err == nil && age >= 0 {
		return now.Add(-age), nil
	}
	if number, ok := strings.CutSuffix(text, "d"); ok {
		if days, err := strconv.ParseUint(number, 10, 16); err == nil {
			return now.AddDate(0, 0, -int(days)), nil
		}
	}
	for _, layout := range []string{time.RFC3339, time.DateTime, "2006-01-02T15:04:05", "2006-01-02 15:04", "2006-01-02T15:04", time.DateOnly} {
		if t, err := time.ParseInLocation(layout, text, now.Location()); err == nil {
			return t, nil
		}
	}
	return time.Time{}, fmt.Errorf("--since %q is neither an age, such as 90m or 7d, nor a time, such as \"2026-03-01 14:00\"", text)
}

type incidentRow struct {
	Path     string    `json:"path"`
	Time     time.Time `json:"time"`
	Signals  []string  `json:"signals"`
	Trigger  string    `json:"trigger"`
	Verdict  string    `json:"verdict"`
	Rule     string    `json:"rule,omitempty"`
	Severity string    `json:"severity,omitempty"`
	Culprit  string    `json:"culprit,omitempty"`
}

func listIncidents(ctx context.Context, dir string, from time.Time, warnings io.Writer) ([]incidentRow, error) {
	if info, err := os.Stat(dir); err != nil || !info.IsDir() {
		return nil, fmt.Errorf("%s: there is no such directory; give the recorder's Dir", dir)
	}
	records, err := incident.Find(dir)
	if err != nil {
		for line := range strings.Lines(err.Error()) {
			warn(warnings, strings.TrimSpace(line))
		}
		if len(records) == 0 {
			return nil, errors.New("there is nothing to list")
		}
	}
	rows := []incidentRow{}
	for _, r := range records {
		if r.Cause() == incident.Alive || r.Time.Before(from) {
			continue
		}
		row, err := explainIncident(ctx, r)
		if err != nil {
			return nil, err
		}
		rows = append(rows, row)
	}
	return rows, nil
}

func explainIncident(ctx context.Context, r *incident.Record) (incidentRow, error) {
	row := incidentRow{Path: r.Dir, Time: r.Time, Trigger: r.Summary()}
	for _, t := range r.Triggers {
		if !slices.Contains(row.Signals, t.Signal) {
			row.Signals = append(row.Signals, t.Signal)
		}
	}
	loader, err := evidence.NewLoader(evidence.Options{})
	if err != nil {
		return row, err
	}
	loader.Path(ctx, r.Dir, false)
	v := diagnose.Explain(ctx, loader.Set(), diagnose.Options{Source: source.OnDisk("")})
	if row.Verdict = report.Headline(v); v.Reaches(diagnose.Warning) {
		first := &v.Findings[0]
		if row.Rule, row.Severity = first.Rule, first.Severity.String(); first.HasCulprit() {
			row.Culprit = diagnose.At(first.Culprit)
		}
	} else if len(v.Evidence.Problems) > 0 {
		row.Verdict = "No verdict: some of its files cannot be read"
	}
	return row, ctx.Err()
}

func writeIncidents(w io.Writer, rows []incidentRow) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "WHEN (%s)\tTRIGGER\tINCIDENT\tVERDICT\n", rows[len(rows)-1].Time.Local().Format("MST"))
	for _, row := range rows {
		verdict := row.Verdict
		if row.Culprit != "" {
			verdict += ", at " + row.Culprit
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", row.Time.Local().Format(time.DateTime),
			report.Plain(strings.Join(row.Signals, ",")), report.Plain(row.Path), report.Plain(verdict))
	}
	return table.Flush()
}

func writeIncidentsJSON(w io.Writer, rows []incidentRow) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(struct {
		Schema    int           `json:"schema"`
		Incidents []incidentRow `json:"incidents"`
	}{1, rows})
}
