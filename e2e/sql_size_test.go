package e2e

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/caddyrequestguard/caddy-requestguard/internal/testenv"
)

func serveSampleOrder(w http.ResponseWriter, _ *http.Request) {
	for name, value := range map[string]string{
		"Content-Type":              "application/json; charset=utf-8",
		"Cache-Control":             "no-cache, no-store, must-revalidate",
		"Vary":                      "Origin, Accept-Encoding",
		"Location":                  "/v1/orders/1#####",
		"X-Request-Id":              "UUID",
		"X-Content-Type-Options":    "nosniff",
		"Strict-Transport-Security": "max-age=31536000; includeSubDomains",
	} {
		w.Header().Set(name, testenv.Randomized(value))
	}
	w.WriteHeader(http.StatusCreated)
	_, _ = fmt.Fprint(w, testenv.Randomized(testenv.SampleOrder))
}

// embeddedFolder is where a node keeps its files unless it is told otherwise.
func (n node) embeddedFolder() string { return filepath.Join(n.Home, "caddy", "request_guard") }

func TestTheSizeOfAKeyOnDisk(t *testing.T) {
	t.Parallel()
	b := startBackend(t)
	b.on("/", serveSampleOrder)
	n := startRelease(t, "repeat_submit"+b.proxy())
	const workers = 32
	each := sized(125, 3125)
	last := atOnce(workers, func(int) (a answer) {
		token := "Authorization: Bearer " + rand.Text()
		for range each {
			a = n.expect(t, post("/", "x", token, key(testenv.Randomized("UUID"))), "201")
		}
		return a
	})[0]
	n.Stop() // which empties the write-ahead log into the file
	file, err := os.Stat(filepath.Join(n.embeddedFolder(), "submissions.db"))
	testenv.Must(t, err)
	size := int(file.Size()) / (workers * each)
	t.Logf("a key with a body of %d bytes takes %d", len(last.body), size)
	if len(last.body) < 2000 || size > 1200 || size < 500 {
		t.Errorf("a key with a body of %d bytes takes %d, want at most 1200", len(last.body), size)
	}
}
