package e2e

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/caddyrequestguard/caddy-requestguard/internal/testenv"
)

func TestAStopWaitsForAnHTTP2RequestWhoseClientLeft(t *testing.T) {
	t.Parallel()
	b := startBackend(t)
	n := node{testenv.StartCaddy(t, raceBinary, "{\nservers {\nprotocols h1 h2c\n}\n}\n:8080 {\nrepeat_submit"+b.proxy()+"}")}
	transport := &http.Transport{Protocols: new(http.Protocols)}
	transport.Protocols.SetUnencryptedHTTP2(true)
	order, release := post("/pay", "x", uuidKey), b.hold(t, "/pay")
	ctx, hangUp := context.WithCancel(t.Context())
	go order.send(ctx, &http.Client{Transport: transport}, "http://"+n.Addr)
	b.awaitRuns(t, "/pay", 1)
	hangUp()
	n.awaitMetric(t, "orphaned_requests", 1)
	transport.CloseIdleConnections()

	stopped := make(chan struct{})
	go func() {
		n.Stop()
		close(stopped)
	}()
	n.awaitLog(t, "waiting for requests whose clients have left")
	release()
	<-stopped
	n.Start()
	n.expect(t, order, "201 replayed")
}

func TestAStopRefusesAndRefundsHeldRequests(t *testing.T) {
	t.Parallel()
	n := start(t, "click_limit 1 10m [ delay 1h; type redis "+testenv.StartRedis(t).Addr+patient+" ]\nrespond ok")
	n.expect(t, get("/"), "200")
	held, _ := n.begin(get("/"))
	n.awaitMetric(t, "held_requests", 1)
	n.Stop()
	held().is(t, "429 limited")
	n.Start()
	contains(t, "the budget", n.admin("GET", "limits/default?user=127.0.0.1").body, `"used":1,`)
}

func TestOneClientThatHangsUpOnEverythingIsBounded(t *testing.T) {
	b := startBackend(t)
	n, release := startRelease(t, "repeat_submit"+b.proxy()), b.hold(t, "/slow")
	const clientsShare = 768
	var hangUps []func()
	for i := range clientsShare + 100 {
		_, hangUp := n.begin(post("/slow", fmt.Sprint(i)))
		hangUps = append(hangUps, hangUp)
		if i%100 == 0 {
			b.awaitRuns(t, "/slow", i)
		}
	}
	b.awaitRuns(t, "/slow", len(hangUps))
	for _, hangUp := range hangUps {
		hangUp()
	}
	n.awaitMetric(t, `outcomes_total{outcome="unknown"}`, 100)
	equal(t, "requests that run on", n.metric("orphaned_requests"), clientsShare)
	n.expect(t, post("/", "x"), "503 no_room")
	n.expect(t, post("/", "x", from("192.0.2.9")), "201")
	release()
	n.await(t, post("/", "x"), "201")
}

func TestADownloadThatCannotBeKeptEndsWithItsClient(t *testing.T) {
	t.Parallel()
	b, ended := startBackend(t), make(chan int)
	b.on("/export", func(w http.ResponseWriter, _ *http.Request) {
		megabytes, chunk := 0, []byte(strings.Repeat("x", 1<<20))
		for err := error(nil); err == nil && megabytes < 500; megabytes++ {
			_, err = w.Write(chunk)
		}
		ended <- megabytes
	})
	n := start(t, "repeat_submit"+b.proxy())
	response, err := client.Post("http://"+n.Addr+"/export", "text/plain", strings.NewReader("x"))
	testenv.Must(t, err)
	testenv.Must(t, response.Body.Close())
	equal(t, "it ended early", <-ended < 100, true)
}
