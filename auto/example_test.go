package auto_test

import (
	"log"
	"net/http"

	"github.com/culprit-go/culprit/auto"
)

func ExampleRecorder() {
	log.Print(http.ListenAndServe("localhost:8080", auto.Recorder().Middleware(http.DefaultServeMux)))
}
