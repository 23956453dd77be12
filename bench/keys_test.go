package bench

import (
	"database/sql"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/checker"
	"github.com/caddyrequestguard/caddy-requestguard/internal/store/sqlclaims"
	"github.com/caddyrequestguard/caddy-requestguard/internal/testenv"
)

// BenchmarkKeys has the rows of keyed requests that depend on the kind of key, or on what is stored.
func BenchmarkKeys(b *testing.B) {
	// The first release gave a random key that is no UUID another id, so each is looked up under both.
	tokenPost := apiPost.with("Idempotency-Key: q7Zr2LmX0vB7nKd4" + serial)
	runRows(b, []row{{
		name: "keyed-local-5M", connections: []int{64}, traffic: once(keyedPost),
		ours: repeatSubmit, prepare: storeFiveMillionKeys, rivals: []rival{bare},
	}, {
		name: "token-redis", connections: []int{64}, traffic: once(tokenPost),
		store: nearRedis, ours: repeatSubmit, rivals: []rival{idempotency},
	}, {
		name: "token-redis-2ms", connections: []int{4}, traffic: once(tokenPost),
		store: farRedis, ours: repeatSubmit, rivals: []rival{idempotency},
	}})
}

// storeFiveMillionKeys fills the embedded file, which Caddy opens at its first key. Each key has a small response.
func storeFiveMillionKeys(b *testing.B, caddy *testenv.Caddy) {
	path := filepath.Join(caddy.Home, "caddy", "request_guard", "submissions.db")
	db, err := sql.Open("sqlite", path+"?_pragma=synchronous(OFF)")
	testenv.Must(b, err)
	fillClaims(b, "sqlite:"+path, db, 5_000_000)
	_, err = db.Exec(`INSERT INTO repeat_submit_responses (id, owner, response)
		SELECT id, owner, zeroblob(100) FROM repeat_submit_claims;
		PRAGMA wal_checkpoint(TRUNCATE)`)
	testenv.Must(b, err)
	testenv.Must(b, db.Close())

	file, err := os.Open(path)
	testenv.Must(b, err)
	testenv.Must(b, file.Sync())           // or the first commits would wait for all of it
	b.Cleanup(func() { _ = file.Close() }) // not before: that would drop the locks of this process's store
}

// fillClaims returns a store with finished claims, which last for about a day. Their
// ids are spread evenly, and inserted in order, which is many times as fast.
func fillClaims(b *testing.B, dsn string, db *sql.DB, count int) *sqlclaims.Store {
	store := sqlclaims.New(testenv.ConnectSQL(b, dsn), time.Minute)
	_, err := store.ListStuck(ctx, checker.Position{}, 1) // creates the tables
	testenv.Must(b, err)

	scheme, _, _ := strings.Cut(dsn, ":")
	ids := map[string]string{
		"sqlite": `WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < %d)
			SELECT n, unhex(printf('%%08x%%056x', n * %d, n)) AS id FROM numbers`,
		"postgres": "SELECT n, decode(lpad(to_hex(n * %[2]d::BIGINT), 8, '0') || repeat('0', 56), 'hex') AS id" +
			" FROM generate_series(1, %[1]d) AS n",
		"mysql": "SELECT seq AS n, UNHEX(RPAD(LPAD(HEX(seq * %[2]d), 8, '0'), 64, '0')) AS id FROM seq_1_to_%[1]d",
	}[scheme]
	end := fmt.Sprint(time.Now().Add(23*time.Hour).UnixMicro(), " + n")
	_, err = db.Exec(fmt.Sprintf("INSERT INTO repeat_submit_claims SELECT id, %d, n, id, FALSE, n %% 4096, 0, %s, %[2]s FROM (%s) AS ids",
		checker.Done, end, fmt.Sprintf(ids, count, (1<<32-1)/count)))
	testenv.Must(b, err)
	return store
}
