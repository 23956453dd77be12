package records_test

import (
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/caddyrequestguard/caddy-requestguard/internal/conn/redisconn"
	"github.com/caddyrequestguard/caddy-requestguard/internal/records"
	"github.com/caddyrequestguard/caddy-requestguard/internal/store/redisrecords"
	"github.com/caddyrequestguard/caddy-requestguard/internal/store/sqlrecords"
	"github.com/caddyrequestguard/caddy-requestguard/internal/testenv"
)

const noon, roomy = records.Minute(30_000_000), 1_000_000

var awkwardNames = []string{
	"Ann", "ann", "ann ", "änn", `'"; DROP TABLE clicks; --`, "<script>", "=cmd()", "a\r\nb", "\ta",
	"a\x00b", "a%00b", "\xff\xfe", "\xfe\xff", "张伟", "😀", "😁", `back\slash?`,
	strings.Repeat("长", 3400) + "1", strings.Repeat("长", 3400) + "2",
	"10.0.0.1", "name:10.0.0.1", "key:abc", records.Overflow,
}

func TestStores(t *testing.T) {
	run := func(t *testing.T, open func(zone string) records.Store) {
		for name, tell := range map[string]func(zone){
			"totals, top and history": readsAgree,
			"a repeated write":        aRepeatedWriteCountsOnce,
			"awkward names":           namesStayApart,
			"concurrent writers":      writersAddUp,
			"retention":               pruningKeepsTotals,
			"the cap":                 aBurstPastTheCapOverflows,
			"one-time visitors":       visitorsCostNoOneTheirHistory,
			"idle users":              idleUsersFoldFirst,
			"many minutes":            fewUsersLoseOnlyOldMinutes,
			"folding":                 foldingMovesTotalsAndMinutes,
			"two nodes":               twoNodesTrimAtOnce,
			"erase":                   eraseRemovesOneUser,
			"every read, by a model":  readsFollowTheModel,
			"a flood of targets":      aClientCrowdsOutNoTarget,
			"a scanner":               aScannersTargetsGoAndCanBeErased,
			"idle targets":            idleTargetsMakeRoom,
			"many minutes of targets": targetsCostNoOneTheirHistory,
			"large writes":            totalsSeeTheJournal,
		} {
			t.Run(name, func(t *testing.T) { tell(zone{t, open(rand.Text()), roomy}) })
		}
	}
	testenv.EachDatabase(t, func(t *testing.T, server *testenv.Database) {
		dsn, _ := server.New(t)
		conn := testenv.ConnectSQL(t, dsn)
		run(t, func(zone string) records.Store { return sqlrecords.New(conn, zone) })
	})
	testenv.EachRedis(t, func(t *testing.T, config redisconn.Config) {
		conn := testenv.Connect(t, config)
		run(t, func(zone string) records.Store { return redisrecords.New(conn, "test", zone) })
	})
}

type zone struct {
	*testing.T
	store      records.Store
	maxRecords int64
}

func row(user string, minute records.Minute, passed, rejected int64) records.Row {
	return records.Row{User: user, Minute: minute, Counts: records.Counts{Clicks: passed, Rejected: rejected}}
}

var same = records.ByAll

func (z zone) batch(writer string, seq int64, rows []records.Row) records.Batch {
	return records.Batch{Writer: writer, Seq: seq, Rows: records.Sum(rows, same), MaxRecords: z.maxRecords}
}

// write writes rows, and merges them if they went to the journal.
func (z zone) write(writer string, seq int64, rows ...records.Row) records.Result {
	result, err := z.store.Write(z.Context(), z.batch(writer, seq, rows))
	for overflowed := int64(0); result.Unmerged != 0 && err == nil; result.Overflowed += overflowed {
		overflowed = result.Overflowed
		result, err = z.store.Merge(z.Context(), result.Unmerged, z.maxRecords)
	}
	if err != nil {
		z.Error(err)
	}
	return result
}

func (z zone) prune(before records.Minute) {
	for _, shard := range z.store.Shards() {
		for more, err := true, error(nil); more; testenv.Must(z, err) {
			more, err = shard.PruneTargets(z.Context(), before, 1000)
		}
		for more, err := true, error(nil); more; testenv.Must(z, err) {
			more, err = shard.Prune(z.Context(), before, 1000)
		}
	}
}

func (z zone) export(totals bool) (rows []records.Row) {
	each := z.store.Minutes
	if totals {
		each = z.store.Totals
	}
	testenv.Must(z, each(z.Context(), "", func(r records.Row) error { rows = append(rows, r); return nil }))
	if sorted := records.Sum(rows, same); len(sorted) == len(rows) {
		return sorted
	}
	z.Fatal("an export has a row twice")
	return nil
}

func (z zone) history(user string, from, to records.Minute) (rows []records.Row) {
	testenv.Must(z, z.store.History(z.Context(), records.Filter{User: user, From: from, To: to}, func(r records.Row) { rows = append(rows, r) }))
	rows = records.Sum(rows, records.ByMinute)
	return slices.DeleteFunc(rows, func(r records.Row) bool { return r.Counts == records.Counts{} })
}

func (z zone) top(n int) []records.Row {
	rows, err := records.Top(z.Context(), z.store, records.TopQuery{N: n})
	testenv.Must(z, err)
	return rows
}

func (z zone) equal(got []records.Row, want ...records.Row) {
	z.Helper()
	if !slices.Equal(got, want) {
		z.Errorf("got %.400v\nwant %.400v", fmt.Sprint(got), fmt.Sprint(want))
	}
}

func readsAgree(z zone) {
	z.equal(z.top(3))
	z.write("w", 1, row("ann", noon, 2, 1), row("bob", noon, 5, 0), row("cy", noon+1, 5, 2), row("di", noon, 0, 1))
	z.write("w", 2, row("ann", noon, 1, 1), row("ann", noon+2, 4, 0))
	total, seq, err := z.store.Total(z.Context(), "ann", "w")
	if total != (records.Counts{Clicks: 7, Rejected: 2}) || seq != 2 || err != nil {
		z.Errorf("Total = %v, %d, %v", total, seq, err)
	}
	z.equal(z.top(3), row("ann", 0, 7, 2), row("bob", 0, 5, 0), row("cy", 0, 5, 2))
	z.equal(z.history("ann", noon, noon+3), row("", noon, 3, 2), row("", noon+2, 4, 0))
	z.equal(z.history("", noon, noon+2), row("", noon, 8, 3), row("", noon+1, 5, 2))
}

func aRepeatedWriteCountsOnce(z zone) {
	for _, seq := range []int64{1, 1, 2, 1, 2} {
		z.write("w", seq, row("ann", noon, 1, 1))
	}
	z.equal(z.export(true), row("ann", 0, 2, 2))
}

func namesStayApart(z zone) {
	var rows []records.Row
	for i, name := range awkwardNames {
		rows = append(rows, row(records.Name(name), noon, int64(i+1), 0))
	}
	z.write("w", 1, rows...)
	if got := z.export(false); len(got) != len(awkwardNames) {
		z.Errorf("%d names gave %d users", len(awkwardNames), len(got))
	}
	z.equal(z.export(false), records.Sum(rows, same)...)
}

func writersAddUp(z zone) {
	var rows, want []records.Row
	for i := range 1100 {
		for minute := range records.Minute(5) {
			rows = append(rows, row(fmt.Sprint(i), noon+minute, 1, 2))
			want = append(want, row(fmt.Sprint(i), noon+minute, 2, 4))
		}
	}
	var group sync.WaitGroup
	for _, writer := range []string{"a", "b"} {
		group.Go(func() { z.write(writer, 1, rows...) })
	}
	group.Wait()
	z.equal(z.export(false), records.Sum(want, same)...)
}

func totalsSeeTheJournal(z zone) {
	var rows []records.Row
	for i := range 9000 {
		rows = append(rows, row(records.Name(fmt.Sprint(awkwardNames[i%len(awkwardNames)], i)), noon, int64(i), -1))
	}
	for _, seq := range []int64{1, 1, 2} {
		_, err := z.store.Write(z.Context(), z.batch("w", seq, rows))
		testenv.Must(z, err)
	}
	for upTo := int64(records.Everything); upTo != 0; { // before each step of the merge
		for i := 0; i < len(rows); i += 97 {
			total, seq, err := z.store.Total(z.Context(), rows[i].User, "w")
			if total != (records.Counts{Clicks: int64(2 * i), Rejected: -2}) || seq != 2 || err != nil {
				z.Fatalf("Total of %q = %v, %d, %v", rows[i].User, total, seq, err)
			}
		}
		result, err := z.store.Merge(z.Context(), upTo, roomy)
		testenv.Must(z, err)
		upTo = result.Unmerged
	}
	z.equal(z.export(false), records.Sum(slices.Concat(rows, rows), same)...)
}

func pruningKeepsTotals(z zone) {
	var rows []records.Row
	for age := range records.Minute(2500) {
		rows = append(rows, row("ann", noon-age, 1, 1))
	}
	z.write("w", 1, rows...)
	z.prune(noon)
	z.equal(z.export(false), row("ann", noon, 1, 1))
	z.equal(z.history("", 0, noon+1), row("", noon, 1, 1))
	z.equal(z.export(true), row("ann", 0, 2500, 2500))
}

func aBurstPastTheCapOverflows(z zone) {
	z.maxRecords = 160
	var rows []records.Row
	for age := range records.Minute(200) {
		rows = append(rows, row("ann", noon-age, 1, 0))
	}
	if result := z.write("w", 1, rows...); !result.NearlyFull || result.Overflowed != 0 {
		z.Errorf("200 minutes of one user gave %+v", result)
	}
	rows = []records.Row{row("ann", noon, 1, 0)}
	for i := range 1000 {
		rows = append(rows, row(fmt.Sprint(i), noon, 1, 0))
	}
	if result := z.write("w", 2, rows...); result.Overflowed != 1000-159 {
		z.Errorf("1,000 new users gave %+v", result)
	}
	z.equal(z.top(2), row(records.Overflow, 0, 1000-159, 0), row("ann", 0, 201, 0))
	if users := len(z.export(true)); users != 161 {
		z.Errorf("%d users, want the cap and the overflow user", users)
	}
}

func eraseRemovesOneUser(z zone) {
	z.write("w", 1, row("ann", noon, 2, 1), row("ann", noon+1, 1, 0), row("Ann", noon, 5, 0))
	testenv.Must(z, z.store.Erase(z.Context(), "ann"))
	z.equal(z.export(true), row("Ann", 0, 5, 0))
	z.equal(z.export(false), row("Ann", noon, 5, 0))
	z.equal(z.history("", noon, noon+2), row("", noon, 5, 0))
}
