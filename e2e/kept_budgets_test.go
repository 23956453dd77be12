package e2e

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/internal/testenv"
)

const keptSite = `
	click_limit /day 2 1d [ record off ]
	click_limit /login 2 1d [ zone login; user {header.X-User}; ban 2d; record off ]
	click_limit /failures 1 1d [ zone failures; count_on 401; record off ]
	click_limit /brief 1 59s [ zone brief; record off ]
	click_limit /forgetful 1 1d [ zone forgetful; type local [ persist off ]; record off ]
`

func (n node) budgetsFile() string { return filepath.Join(n.Home, "caddy", "request_guard", "budgets") }

// crash kills Caddy after the most time that a crash may lose, and starts it again.
func (n node) crash() {
	<-time.After(2 * time.Second)
	n.Kill()
	n.Start()
}

func (n node) restart() {
	n.Stop()
	n.Start()
}

func TestBudgetsAndBansOutliveTheProcess(t *testing.T) {
	t.Parallel()
	n := start(t, keptSite)
	ann, bob := get("/login", "X-User: ann"), get("/login", "X-User: bob")
	n.expect(t, get("/day"), "200", "200", "429 limited")
	n.expect(t, ann, "200", "200", "429 banned")
	n.expect(t, get("/forgetful"), "200", "429 limited")
	testenv.Must(t, n.Reload(site(keptSite)))
	n.expect(t, get("/forgetful"), "429 limited")
	n.expect(t, get("/brief"), "200")

	n.restart()
	n.expect(t, get("/brief"), "429 limited")
	n.expect(t, get("/day"), "429 limited")
	n.expect(t, ann, "429 banned")
	n.expect(t, get("/forgetful"), "200")
	n.expect(t, bob, "200", "200", "429 banned")
	n.expect(t, get("/failures"), "200") // which is refunded
	n.cli(t, "reset", "-z", "login", "ann")

	n.crash()
	n.expect(t, get("/day"), "429 limited")
	n.expect(t, ann, "200")
	n.expect(t, get("/failures"), "200")
	const twoDays = 2 * 24 * 60 * 60
	if left := n.expect(t, bob, "429 banned").problem().RetryAfter; left >= twoDays || left < twoDays-600 {
		t.Errorf("the ban has %d s left", left)
	}
}

func TestDeletedBudgetsAreSavedAgain(t *testing.T) {
	t.Parallel()
	n := start(t, keptSite)
	n.expect(t, get("/day"), "200", "200")
	saved := func() bool {
		_, err := os.Stat(n.budgetsFile())
		return err == nil
	}
	eventually(t, "the file", saved)
	testenv.Must(t, os.RemoveAll(filepath.Dir(n.budgetsFile())))
	n.awaitLog(t, "budgets: it was deleted or changed")
	n.awaitMetric(t, "files_lost_total", 1)
	eventually(t, "a new file", saved)
	n.crash()
	n.expect(t, get("/day"), "429 limited")
}

func TestValidateLeavesBudgetsAlone(t *testing.T) {
	t.Parallel()
	n := start(t, keptSite)
	n.expect(t, get("/day"), "200")
	n.Stop()
	validate := func() {
		if output, err := n.Command("validate", "--config", n.ConfigFile()).CombinedOutput(); err != nil {
			t.Fatalf("caddy validate: %v\n%s", err, output)
		}
	}
	before, err := os.Stat(n.budgetsFile())
	testenv.Must(t, err)
	validate()
	after, err := os.Stat(n.budgetsFile())
	testenv.Must(t, err)
	equal(t, "the file is as it was", os.SameFile(before, after) && after.ModTime().Equal(before.ModTime()), true)

	testenv.Must(t, os.RemoveAll(filepath.Dir(n.budgetsFile())))
	validate()
	_, err = os.Stat(filepath.Dir(n.budgetsFile()))
	equal(t, "there is no directory", os.IsNotExist(err), true)
}

func TestASecondCaddyTakesOverTheBudgets(t *testing.T) {
	t.Parallel()
	first := start(t, keptSite)
	cy := get("/login", "X-User: cy")
	first.expect(t, cy, "200", "200", "429 banned")
	eventually(t, "the file", func() bool {
		_, err := os.Stat(first.budgetsFile())
		return err == nil
	})
	second := node{testenv.StartCaddy(t, raceBinary, site(keptSite), "XDG_DATA_HOME="+first.Home)}
	second.awaitLog(t, "another process is using it")
	ann, bob := get("/login", "X-User: ann"), get("/login", "X-User: bob")
	first.expect(t, ann, "200", "200", "429 banned")
	second.expect(t, bob, "200", "200", "429 banned")
	first.Stop()
	second.awaitLog(t, "budgets are saved again")
	second.crash()
	second.expect(t, cy, "429 banned")
	second.expect(t, ann, "429 banned")
	second.expect(t, bob, "429 banned")
}

// startUnwritable returns a Caddy without directives, and its directory, which cannot be written.
func startUnwritable(t *testing.T) (node, string) {
	n := start(t, "respond ok")
	// No one can write below a file, while permissions would not stop root.
	directory := filepath.Dir(n.budgetsFile())
	testenv.Must(t, os.MkdirAll(filepath.Dir(directory), 0o700))
	testenv.Must(t, os.WriteFile(directory, nil, 0o600))
	return n, directory
}

func TestBudgetsWorkWithoutAWritableDirectory(t *testing.T) {
	t.Parallel()
	n, directory := startUnwritable(t)
	testenv.Must(t, n.Reload(site("click_limit 2 1d [ record off ]")))
	n.restart()
	n.expect(t, get("/"), "200", "200", "429 limited")
	n.awaitLog(t, "persist off")

	testenv.Must(t, os.Remove(directory))
	n.awaitLog(t, "budgets are saved again")
	n.crash()
	n.expect(t, get("/"), "429 limited")
}
