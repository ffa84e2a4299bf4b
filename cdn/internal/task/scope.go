package task

import (
	"fmt"
	"slices"
)

// Scope selects nodes. A node must be in each list that is not empty.
type Scope struct {
	Regions []string `json:"regions,omitempty"`
	Groups  []string `json:"groups,omitempty"`
	Nodes   []string `json:"nodes,omitempty"`
}

// IsZero reports whether the scope was left out.
func (s Scope) IsZero() bool { return s.Regions == nil && s.Groups == nil && s.Nodes == nil }

// Includes reports whether the scope selects a node.
func (s Scope) Includes(node, region string, groups []string) bool {
	return (len(s.Nodes) == 0 || slices.Contains(s.Nodes, node)) &&
		(len(s.Regions) == 0 || slices.Contains(s.Regions, region)) &&
		(len(s.Groups) == 0 || slices.ContainsFunc(groups, func(g string) bool { return slices.Contains(s.Groups, g) }))
}

var scopeLists = [...]string{"regions", "groups", "nodes"}

func (s Scope) lists() [3][]string { return [...][]string{s.Regions, s.Groups, s.Nodes} }

func (s Scope) check() *Refusal {
	for j, names := range s.lists() {
		// A script whose list came out empty did not mean the whole CDN.
		if names != nil && len(names) == 0 || len(names) > MaxScope {
			return bad(scopeLists[j], fmt.Sprintf("it must have 1 to %d names; leave it out to select all", MaxScope))
		}
		for i, name := range names {
			if err := CheckName(name); err != nil {
				return bad(Index(scopeLists[j], i), err.Error())
			}
			if slices.Contains(names[:i], name) {
				return bad(Index(scopeLists[j], i), fmt.Sprintf("%q is listed twice", name))
			}
		}
	}
	return nil
}

// Names is the regions, groups and nodes that exist. The zero value has none.
type Names struct{ known [3]map[string]bool }

// Add adds a node's names.
func (n *Names) Add(node, region string, groups []string) {
	for j, names := range (Scope{Regions: []string{region}, Groups: groups, Nodes: []string{node}}).lists() {
		if n.known[j] == nil {
			n.known[j] = map[string]bool{}
		}
		for _, name := range names {
			n.known[j][name] = true
		}
	}
}

// Within refuses the first name in the scope that does not exist.
func (s Scope) Within(n *Names) *Refusal {
	for j, names := range s.lists() {
		for i, name := range names {
			if !n.known[j][name] {
				return bad(Index(scopeLists[j], i), fmt.Sprintf("%q is not among the %s that agents have reported", name, scopeLists[j]))
			}
		}
	}
	return nil
}
