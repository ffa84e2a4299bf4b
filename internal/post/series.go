package post

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

var (
	applicationName = regexp.MustCompile(`^[\w./-]+$`)
	labelName       = regexp.MustCompile(`^[\w.]+$`)
	// labelValue removes what would end a value early: Pyroscope's syntax has no escapes.
	labelValue = strings.NewReplacer(",", "_", "{", "_", "}", "_", "=", "_")
)

// SeriesName returns the name under which Pyroscope's ingest API takes a profile: "app{a=1,b=2}", with the labels
// sorted and the empty ones left out. The application may bring labels of its own in that form, which labels override.
func SeriesName(application string, labels map[string]string) (string, error) {
	name, inline, _ := strings.Cut(application, "{")
	if name = strings.TrimSpace(name); !applicationName.MatchString(name) {
		return "", fmt.Errorf("the application's name %q must be letters, digits and ._/-", name)
	}
	all := map[string]string{}
	for pair := range strings.SplitSeq(strings.TrimSuffix(inline, "}"), ",") {
		if key, value, ok := strings.Cut(pair, "="); ok {
			all[strings.TrimSpace(key)] = strings.TrimSpace(value)
		}
	}
	maps.Copy(all, labels)
	delete(all, "__name__")
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(all)) {
		if !labelName.MatchString(key) {
			return "", fmt.Errorf("the label %q must be letters, digits and ._", key)
		}
		if all[key] != "" {
			pairs = append(pairs, key+"="+labelValue.Replace(all[key]))
		}
	}
	return name + "{" + strings.Join(pairs, ",") + "}", nil
}
