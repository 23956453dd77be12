package e2e

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/caddyrequestguard/caddy-requestguard/internal/testenv"
)

func answerJSON(document string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, document)
	}
}

func TestStripeNodeThrowsOnRejections(t *testing.T) {
	const path = "/v1/payment_intents"
	b := startBackend(t)
	b.on(path, answerJSON(`{"id":"pi_1"}`))
	n := start(t, "click_limit 4 1h\nrepeat_submit"+b.proxy())
	pay := func(amount string) *exec.Cmd {
		return nodeCommand(t, "clients/stripe.js", testenv.Port(n.Addr), "order-1", amount)
	}

	release := b.hold(t, path)
	first := pay("100")
	testenv.Must(t, first.Start())
	b.awaitRuns(t, path, 1)
	contains(t, "a retry while the first runs", output(t, pay("100")), "threw 409")
	release()
	testenv.Must(t, first.Wait())

	equal(t, "a retry after the first", output(t, pay("100")), "resolved pi_1")
	contains(t, "another amount with the same key", output(t, pay("200")), "threw 422")
	contains(t, "a call over the limit", output(t, pay("100")), "threw 429")
	b.ran(t, path, 1)
}

func TestOpenAIRunsOnceWhenItsFirstResponseIsLost(t *testing.T) {
	const path = "/v1/chat/completions"
	b := startBackend(t)
	b.on(path, answerJSON(`{"id":"completion-1"}`))
	n := start(t, "repeat_submit"+b.proxy())

	var responses atomic.Int64
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: n.Addr})
	proxy.ModifyResponse = func(response *http.Response) error {
		if responses.Add(1) > 1 {
			return nil
		}
		_, _ = io.Copy(io.Discard, response.Body)
		return errors.New("lost")
	}
	proxy.ErrorHandler = func(w http.ResponseWriter, r *http.Request, _ error) { breakConnection(w, r) }
	lossy := httptest.NewServer(proxy)
	defer lossy.Close()

	call := nodeCommand(t, "clients/openai.js", testenv.Port(lossy.Listener.Addr().String()))
	contains(t, "the call", output(t, call), "threw 409")
	equal(t, "tries", responses.Load(), 2)
	b.ran(t, path, 1)
}

func TestGitClonesAndPushes(t *testing.T) {
	program, dir := testenv.Program(t, "git", "git"), t.TempDir()
	git := func(args ...string) string {
		cmd := exec.Command(program, args...)
		cmd.Dir = dir
		cmd.Env = []string{"HOME=" + dir, "PATH=" + os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM=1"}
		return output(t, cmd)
	}
	git("config", "--global", "user.name", "Ann")
	git("config", "--global", "user.email", "ann@shop.test")
	git("init", "--bare", "--initial-branch=main", "shop.git")
	git("-C", "shop.git", "config", "http.receivepack", "true")
	remote := "http://" + start(t, "repeat_submit\nreverse_proxy "+startGitServer(t, program, dir)).Addr + "/shop.git"

	// Before each push of over 1 MB, git probes the server with the same small POST.
	git("init", "--initial-branch=main", "work")
	for push := range 2 {
		content := make([]byte, 2<<20)
		_, _ = rand.Read(content)
		testenv.Must(t, os.WriteFile(filepath.Join(dir, "work", fmt.Sprint(push)), content, 0o600))
		git("-C", "work", "add", ".")
		git("-C", "work", "commit", "-m", "Add a file")
		git("-C", "work", "push", remote, "main")
	}
	head := git("-C", "work", "rev-parse", "HEAD")
	for _, clone := range []string{"first", "second"} {
		git("clone", remote, clone)
		equal(t, "the head of the "+clone+" clone", git("-C", clone, "rev-parse", "HEAD"), head)
	}
}

// startGitServer serves the repositories in dir with git http-backend.
func startGitServer(t *testing.T, git, dir string) (addr string) {
	backend := &cgi.Handler{
		Path: git,
		Args: []string{"http-backend"},
		Env:  []string{"GIT_PROJECT_ROOT=" + dir, "GIT_HTTP_EXPORT_ALL=1"},
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// CGI needs the length of a body, and a large push is chunked.
		body, _ := io.ReadAll(r.Body)
		r.Body, r.ContentLength, r.TransferEncoding = io.NopCloser(bytes.NewReader(body)), int64(len(body)), nil
		backend.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func TestTusUploadsTwoFilesOfOneSize(t *testing.T) {
	n := start(t, "repeat_submit\nreverse_proxy "+startNodeApp(t, "tus"))
	addresses := output(t, nodeCommand(t, "clients/tus.js", testenv.Port(n.Addr), "one", "two"))
	var stored []string
	for address := range strings.FieldsSeq(addresses) {
		stored = append(stored, get("").send(t.Context(), client, address).body)
	}
	equal(t, "the files", strings.Join(stored, " "), "one two")
}
