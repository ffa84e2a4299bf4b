// Package culprit is a recorder for a Go service. It watches the process, and when something goes wrong it saves the
// profiles, the execution trace and the samples from which `culprit explain DIR` names the cause. It also keeps the
// process's last state on disk, so that a crash or an OOM kill can be explained too.
//
//	rec, err := culprit.Start(culprit.Config{Dir: "incidents"})
//	if err != nil {
//		log.Fatal(err)
//	}
//	defer rec.Close()
//	handler = rec.Middleware(handler)
//
// The recorder diagnoses nothing in the service, and what it writes opens in go tool pprof and go tool trace.
package culprit
