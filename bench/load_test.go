package bench

import (
	"crypto/rand"
	_ "embed"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/internal/testenv"
)

// traffic sends requests to an address for some time, over some connections.
type traffic func(b *testing.B, addr string, connections int, duration time.Duration) tally

// tally is what came of some traffic. A refusal is an answer with a status from 400 up.
type tally struct {
	requests, refused int
	took, p99         time.Duration
}

//go:embed load.lua
var wrkScript []byte

// httpRequest is what wrk sends. load.lua explains the marks that it may hold.
type httpRequest struct {
	method, path string
	headers      []string
	body         string
}

// with returns the request with further headers.
func (r httpRequest) with(headers ...string) httpRequest {
	r.headers = slices.Concat(r.headers, headers)
	return r
}

func (r httpRequest) String() string {
	r = r.with("Host: example.com", "X-Forwarded-For: @address@")
	if r.body != "" {
		// @user@ is as long as what takes its place.
		r = r.with(fmt.Sprint("Content-Length: ", len(r.body)))
	}
	return fmt.Sprintf("%s %s HTTP/1.1\r\n%s\r\n\r\n%s", r.method, r.path, strings.Join(r.headers, "\r\n"), r.body)
}

// once sends each request one time.
func once(request httpRequest) traffic { return wrk(request, 1) }

// twice sends each request two times in a row, mostly on different connections.
func twice(request httpRequest) traffic { return wrk(request, 2) }

func wrk(request httpRequest, repeats int) traffic {
	return func(b *testing.B, addr string, connections int, duration time.Duration) (t tally) {
		output := runProgram(b, testenv.Program(b, "wrk", "wrk"), "-t1", fmt.Sprint("-c", connections),
			fmt.Sprint("-d", duration.Seconds()), "-s", tempFile(b, wrkScript), "http://"+addr,
			"--", request.String(), rand.Text()[:8], fmt.Sprint(repeats))
		_, result, _ := strings.Cut(output, "\nresult ")
		var failed int
		_, err := fmt.Sscan(result, &t.requests, &t.refused, &failed, &t.took, &t.p99)
		if err != nil || failed > 0 {
			b.Fatalf("wrk lost requests, or gave no result:\n%s", output)
		}
		t.took *= time.Microsecond
		t.p99 *= time.Microsecond
		return t
	}
}

// overHTTP2 keeps 16 requests under way on each connection. The user is in the query, as u.
func overHTTP2(b *testing.B, addr string, connections int, duration time.Duration) tally {
	var urls []byte
	for user := range 10_000 {
		urls = fmt.Appendf(urls, "http://%s/api?u=%d\n", addr, user)
	}
	logFile := tempFile(b, nil)
	runProgram(b, testenv.Program(b, "h2load", "nghttp2-client"), fmt.Sprint("-c", connections), "-m16",
		fmt.Sprint("-D", duration.Seconds()), "-i", tempFile(b, urls), "--log-file", logFile)
	log, err := os.ReadFile(logFile)
	testenv.Must(b, err)
	t := tally{took: duration}
	var latencies []time.Duration
	for line := range strings.Lines(string(log)) {
		var start, status, micros int64
		_, err := fmt.Sscan(line, &start, &status, &micros)
		testenv.Must(b, err)
		if status != http.StatusOK {
			t.refused++
		}
		latencies = append(latencies, time.Duration(micros)*time.Microsecond)
	}
	if t.requests = len(latencies); t.requests > 0 {
		slices.Sort(latencies)
		t.p99 = latencies[t.requests*99/100]
	}
	return t
}

func tempFile(b *testing.B, content []byte) string {
	path := filepath.Join(b.TempDir(), "file")
	testenv.Must(b, os.WriteFile(path, content, 0o600))
	return path
}

func runProgram(b *testing.B, program string, args ...string) string {
	output, err := exec.Command(program, args...).CombinedOutput()
	if err != nil {
		b.Fatalf("%s: %v\n%s", program, err, output)
	}
	return string(output)
}
