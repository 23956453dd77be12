package bench

import (
	"io"
	"net/http"
	"path/filepath"
	"testing"

	"github.com/caddyrequestguard/caddy-requestguard/internal/testenv"
)

// BenchmarkOperating asks about a zone of 100,000 users.
func BenchmarkOperating(b *testing.B) {
	file := "sqlite:" + filepath.Join(b.TempDir(), "clicks.db")
	fill(b, sqlRecords(b, file), 100_000, 1)
	caddy := startCaddy(b, caddyBinary(b, "CADDY"), "click_limit {\nrecord sql "+file+"\n}")
	for name, path := range map[string]string{"total": "?user=user-7", "top": "/top", "history": "/history", "export": "/export"} {
		b.Run("admin-"+name+"/impl=ours", func(b *testing.B) {
			for b.Loop() {
				response, err := http.Get("http://" + caddy.Admin + "/request_guard/clicks/default" + path)
				testenv.Must(b, err)
				if _, err := io.Copy(io.Discard, response.Body); err != nil || response.StatusCode != http.StatusOK {
					b.Fatal(response.Status, err)
				}
				_ = response.Body.Close()
			}
		})
	}
	for _, args := range [][]string{{"version"}, {"clicks", "get", "user-7"}, {"clicks", "report"}} {
		b.Run("caddy-"+args[min(1, len(args)-1)]+"/impl=ours", func(b *testing.B) {
			for b.Loop() {
				testenv.Must(b, caddy.Command(args...).Run())
			}
		})
	}
}
