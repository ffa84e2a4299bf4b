package target

import (
	"errors"
	"math"
)

const (
	// stepBudget is half of PCRE's default match limit. A match that hits the limit is an error in the cache, not a purge.
	stepBudget = 5e6
	// longestPath is more than any cache stores by default.
	longestPath = 65535
	// shortestSafe is the length of path that every accepted expression can search within the budget.
	shortestSafe = 512
	// fewLengths is the most lengths that a run may have and be counted as a choice, not as growing with the path.
	fewLengths = 8
)

// cost bounds the steps of a backtracking matcher on a path of n bytes by ways × choices × n^degree / degree!.
type cost struct {
	degree  int
	ways    float64
	choices int
}

// reach says that a point of an expression is reached in up to ways × n^degree manners, just after a byte of last.
type reach struct {
	degree int
	ways   float64
	last   byteSet
}

// sequence follows items, after which comes a byte of next.
func (c *cost) sequence(items []item, at reach, next byteSet) reach {
	for i, it := range items {
		switch {
		case it.end:
		case it.choice != nil:
			at = c.choice(it.choice, at, first(items[i+1:], next))
		case it.min == it.max:
			if it.min > 0 {
				at.last = it.set
			}
		default:
			at = c.run(it, at, first(items[i+1:], next))
		}
		c.ways = max(c.ways, at.ways)
	}
	return at
}

func (c *cost) run(it item, at reach, next byteSet) reach {
	// Only a run's full length can go on when the next byte is none of its own.
	open := it.set.meets(next)
	if it.max != unbounded && it.max-it.min < fewLengths {
		c.choices += it.max - it.min
		if open {
			at.ways *= float64(it.max - it.min + 1)
		}
	} else {
		degree := at.degree
		// Runs that each start after a foreign byte do not overlap, so together they read the path once.
		if degree == 0 || it.set.meets(at.last) {
			degree++
		}
		c.degree = max(c.degree, degree)
		if open {
			at.degree = degree
		}
	}
	if it.min > 0 {
		at.last = byteSet{}
	}
	at.last = at.last.union(it.set)
	return at
}

func (c *cost) choice(branches [][]item, at reach, next byteSet) reach {
	var (
		out     reach
		seen    byteSet
		sum     float64
		overlap bool
	)
	c.choices += len(branches)
	for _, branch := range branches {
		starts := first(branch, next)
		overlap = overlap || seen.meets(starts)
		seen = seen.union(starts)
		end := c.sequence(branch, at, next)
		sum += end.ways
		out = reach{max(out.degree, end.degree), max(out.ways, end.ways), out.last.union(end.last)}
	}
	if overlap {
		out.ways = sum
	}
	return out
}

// first returns the bytes with which items, followed by a byte of next, can start.
func first(items []item, next byteSet) (s byteSet) {
	for _, it := range items {
		switch {
		case it.end:
			return s
		case it.choice != nil:
			for _, branch := range it.choice {
				s = s.union(first(branch, byteSet{}))
			}
		default:
			s = s.union(it.set)
		}
		if !optional(it) {
			return s
		}
	}
	return s.union(next)
}

func optional(it item) bool {
	if it.choice == nil {
		return !it.end && it.min == 0
	}
	for _, branch := range it.choice {
		all := true
		for _, sub := range branch {
			all = all && optional(sub)
		}
		if all {
			return true
		}
	}
	return false
}

// safeLength is the length of path that can be searched within stepBudget.
func (c *cost) safeLength() (int, error) {
	if c.degree > 2 {
		return 0, errors.New("the regex has more than two open-ended parts, such as .* or a start without ^, " +
			"which can stall a cache; start it with ^, or use [^/]*/ in place of .*/")
	}
	n := stepBudget / (max(c.ways, 1) * float64(c.choices))
	if c.degree == 2 {
		n = math.Sqrt(2 * n)
	}
	if n < shortestSafe {
		return 0, errors.New("the regex has too many optional parts and alternatives, which can stall a cache; split it up")
	}
	return int(min(n, longestPath)), nil
}
