package statefile_test

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/internal/store/statefile"
)

var format = statefile.Format{Name: "notes", Version: 1}

// process keeps the time at which each name was last noted. A record is a line.
type process struct {
	*statefile.File
	path string

	mu      sync.Mutex
	epoch   time.Time
	noted   map[string]time.Duration
	changed []string
	missed  bool
	reports []error
	// partTime is how long each part of a snapshot takes.
	partTime time.Duration
}

func open(path string) *process {
	p := &process{path: path, epoch: time.Now(), noted: make(map[string]time.Duration)}
	p.File = statefile.Open(path, format, p, func(err error) {
		p.with(func() { p.reports = append(p.reports, err) })
	})
	return p
}

func start(path string) *process {
	p := open(path)
	p.Start()
	return p
}

func (p *process) with(do func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	do()
}

// note notes names, and waits for as long as a crash may lose them.
func (p *process) note(names ...string) {
	now := p.Now()
	p.with(func() {
		for _, name := range names {
			p.noted[name] = now
		}
		p.changed = append(p.changed, names...)
	})
	time.Sleep(time.Second)
	synctest.Wait()
}

func (p *process) Now() (now time.Duration) {
	p.with(func() { now = time.Since(p.epoch) })
	return now
}

func (p *process) Changes() (records []byte, complete bool) {
	p.with(func() {
		for _, name := range p.changed {
			records = fmt.Appendf(records, "%s %d\n", name, p.noted[name])
		}
		complete = !p.missed
		p.changed, p.missed = nil, false
	})
	return records, complete
}

func (p *process) Snapshot(yield func([]byte) bool) {
	var noted map[string]time.Duration
	var partTime time.Duration
	p.with(func() { noted, partTime = maps.Clone(p.noted), p.partTime })
	for name, at := range noted {
		time.Sleep(partTime)
		if !yield(fmt.Appendf(nil, "%s %d\n", name, at)) {
			return
		}
	}
}

func (p *process) Restore(records []byte, shift time.Duration) (err error) {
	for line := range strings.Lines(string(records)) {
		name, number, _ := strings.Cut(line, " ")
		var at time.Duration
		_, err = fmt.Sscan(number, &at)
		p.with(func() { p.noted[name] = at + shift })
	}
	return err
}

// afterCrash returns the process that would start if this one were killed now.
func (p *process) afterCrash() *process { return open(p.path) }

func (p *process) has(t *testing.T, names ...string) {
	t.Helper()
	for _, name := range names {
		if _, ok := p.noted[name]; !ok {
			t.Errorf("%q is missing", name)
		}
	}
	if len(p.noted) != len(names) {
		t.Errorf("%d names, want %d", len(p.noted), len(names))
	}
}

func (p *process) reported(t *testing.T, want ...error) {
	t.Helper()
	p.with(func() {
		for i := range max(len(want), len(p.reports)) {
			if len(want) != len(p.reports) || !errors.Is(p.reports[i], want[i]) {
				t.Errorf("the reports are %v, want %v", p.reports, want)
				break
			}
		}
		p.reports = nil
	})
}

func (p *process) age(name string) time.Duration { return p.Now() - p.noted[name] }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func size(t *testing.T, path string) int64 {
	info, err := os.Stat(path)
	must(t, err)
	return info.Size()
}

// inBubble runs a test with a fake clock, and a path in a directory that does not exist yet.
func inBubble(t *testing.T, test func(t *testing.T, path string)) {
	synctest.Test(t, func(t *testing.T) { test(t, filepath.Join(t.TempDir(), "data", "notes")) })
}

func TestNothingIsWrittenBeforeTheStartOrWithoutState(t *testing.T) {
	inBubble(t, func(t *testing.T, path string) {
		unstarted := open(path)
		unstarted.note("a")
		unstarted.Close()
		idle := start(path)
		time.Sleep(time.Minute)
		idle.Close()
		if _, err := os.Stat(filepath.Dir(path)); !errors.Is(err, os.ErrNotExist) {
			t.Errorf("the directory was made: %v", err)
		}
	})
}

func TestTheTimeOfBeingDownCounts(t *testing.T) {
	inBubble(t, func(t *testing.T, path string) {
		first := start(path)
		time.Sleep(time.Minute)
		first.note("a")
		first.Close()
		time.Sleep(time.Hour)
		start(path).Close()
		time.Sleep(time.Hour)
		if age := open(path).age("a"); age != 2*time.Hour+time.Second {
			t.Errorf("the age is %v", age)
		}
		if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o600 {
			t.Errorf("the file is %v, %v", info, err)
		}
	})
}

func TestAClockThatWentBackMakesNothingOlderOrYounger(t *testing.T) {
	path := filepath.Join(t.TempDir(), "notes")
	synctest.Test(t, func(*testing.T) {
		time.Sleep(24 * time.Hour)
		p := start(path)
		p.note("a")
		p.Close()
	})
	synctest.Test(t, func(t *testing.T) { // each bubble's clock starts at the same time
		if age := open(path).age("a"); age != time.Second {
			t.Errorf("the age is %v", age)
		}
	})
}

func TestSettingTheClockOfARunningProcessAgesNothing(t *testing.T) {
	for _, step := range []time.Duration{time.Hour, -time.Hour} {
		inBubble(t, func(t *testing.T, path string) {
			p := start(path)
			defer p.Close()
			p.note("a")
			// The wall clock cannot be set here, so the other clock moves against it.
			p.with(func() {
				p.epoch = p.epoch.Add(step)
			})
			p.note()
			if got, want := p.afterCrash().age("a"), p.age("a"); got != want {
				t.Errorf("after a step of %v the age is %v, want %v", step, got, want)
			}
		})
	}
}

func TestAFileThatIsCutOrDamagedAnywhereGivesWhatCameBefore(t *testing.T) {
	inBubble(t, func(t *testing.T, path string) {
		p := start(path)
		names, ends := []string{"a", "b", "c"}, []int64(nil)
		for _, name := range names {
			p.note(name)
			ends = append(ends, size(t, path))
		}
		whole, err := os.ReadFile(path)
		must(t, err)
		p.Close()
		for at := range whole {
			before := 0
			for int64(at) >= ends[before] {
				before++
			}
			flipped := append([]byte(nil), whole...)
			flipped[at] ^= 0x80
			for _, data := range [][]byte{whole[:at], flipped} {
				must(t, os.WriteFile(path, data, 0o600))
				open(path).has(t, names[:before]...)
			}
		}
		mender := start(path)
		mender.note("d")
		mender.reported(t, statefile.ErrDamaged, nil)
		mender.afterCrash().has(t, "a", "b", "d")
		mender.Close()
	})
}

func TestAnotherVersionIsLeftAlone(t *testing.T) {
	inBubble(t, func(t *testing.T, path string) {
		const newer = "request_guard notes 2\nsomething else"
		must(t, os.MkdirAll(filepath.Dir(path), 0o700))
		must(t, os.WriteFile(path, []byte(newer), 0o600))
		p := start(path)
		p.note("a")
		p.Close()
		if data, _ := os.ReadFile(path); string(data) != newer {
			t.Errorf("the file now holds %q", data)
		}
		if len(p.reports) == 0 || !strings.Contains(p.reports[0].Error(), "version 2, and this release reads version 1") {
			t.Errorf("the reports are %v", p.reports)
		}
	})
}

func TestALostFileIsWrittenAnew(t *testing.T) {
	for name, lose := range map[string]func(path string) error{
		"the file":      os.Remove,
		"the lock":      func(path string) error { return os.Remove(path + ".lock") },
		"the directory": func(path string) error { return os.RemoveAll(filepath.Dir(path)) },
		"the content":   func(path string) error { return os.Truncate(path, 0) },
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, path string) {
				p := start(path)
				defer p.Close()
				p.note("a")
				for range 2 {
					must(t, lose(path))
					p.note()
					p.reported(t, statefile.ErrLost, nil)
					p.afterCrash().has(t, "a")
				}
			})
		})
	}
}

func TestAFailureIsReportedOnceAndCostsNothingOnceItEnds(t *testing.T) {
	inBubble(t, func(t *testing.T, path string) {
		must(t, os.WriteFile(filepath.Dir(path), nil, 0o600)) // a file in the directory's place
		p := start(path)
		defer p.Close()
		p.note("a")
		time.Sleep(time.Minute)
		synctest.Wait()
		if n := len(p.reports); n != 2 { // one from reading, one from writing
			t.Errorf("the reports are %v", p.reports)
		}
		must(t, os.Remove(filepath.Dir(path)))
		p.note("b")
		p.afterCrash().has(t, "a", "b")
		if last := p.reports[len(p.reports)-1]; last != nil {
			t.Errorf("the last report is %v", last)
		}
	})
}

func TestASecondProcessWaitsAndThenTakesOver(t *testing.T) {
	inBubble(t, func(t *testing.T, path string) {
		first := start(path)
		first.note("a")
		second := start(path)
		defer second.Close()
		second.note("b")
		first.note("c")
		second.reported(t, statefile.ErrLocked)
		first.afterCrash().has(t, "a", "c")
		first.Close()
		first.reported(t)
		second.note()
		second.reported(t, nil)
		second.afterCrash().has(t, "a", "b", "c")
	})
}

func TestTheFileStaysSmall(t *testing.T) {
	inBubble(t, func(t *testing.T, path string) {
		p, name := start(path), strings.Repeat("x", 100_000)
		defer p.Close()
		for range 200 {
			p.note(name)
			if got := size(t, path); got > 2*int64(len(name))+4<<20+1000 {
				t.Fatalf("the file has %d bytes", got)
			}
		}
		if age := p.afterCrash().age(name); age != time.Second {
			t.Errorf("the age is %v", age)
		}
	})
}

func TestChangesAreSavedDuringASlowSnapshot(t *testing.T) {
	inBubble(t, func(t *testing.T, path string) {
		p, large := start(path), strings.Repeat("x", 5<<20)
		defer p.Close()
		names := strings.Split("abcdefghijklmnopqrst", "")
		p.note(names...)
		p.with(func() { p.partTime = 200 * time.Millisecond })
		for _, name := range []string{large, "1", "2", "3", "4", "5", "6"} { // the large one starts a snapshot
			names = append(names, name)
			p.note(name)
			p.afterCrash().has(t, names...)
		}
	})
}

func TestChangesThatWereNotTrackedLeadToASnapshot(t *testing.T) {
	inBubble(t, func(t *testing.T, path string) {
		p := start(path)
		defer p.Close()
		p.note("a")
		p.with(func() { p.noted["b"], p.missed = 0, true })
		p.note()
		p.afterCrash().has(t, "a", "b")
	})
}
