package sqlconn_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/internal/conn/sqlconn"
	"github.com/caddyrequestguard/caddy-requestguard/internal/testenv"
)

var schema = &sqlconn.Schema{
	Name:    "test",
	Version: 1,
	Tables: []string{
		"visits (zone {name} NOT NULL PRIMARY KEY, total BIGINT NOT NULL)",
		"visit_notes (id {serial}, note {name} NOT NULL)",
	},
	Indexes: []string{"visits_by_total ON visits (total)"},
}

func connect(t *testing.T, dsn string, options sqlconn.Options) *sqlconn.Conn {
	t.Helper()
	conn, err := sqlconn.NewWithOptions(dsn, options)
	testenv.Must(t, err)
	t.Cleanup(func() { _ = conn.Destruct() })
	return conn
}

// visit adds one to a total, and returns it.
func visit(t *testing.T, conn *sqlconn.Conn) (total int, err error) {
	err = conn.Write(t.Context(), schema, func(tx sqlconn.Session) error {
		err := tx.Insert("visits", "zone, total", sqlconn.Args{"z", 1}, tx.Dialect.Accumulate("visits", "zone", "total"))
		if err != nil {
			return err
		}
		return tx.QueryRow("SELECT total FROM visits WHERE zone = ?", "z").Scan(&total)
	})
	return total, err
}

func mustVisit(t *testing.T, conn *sqlconn.Conn, want int) {
	t.Helper()
	if total, err := visit(t, conn); total != want || err != nil {
		t.Fatalf("the total is %d, want %d: %v", total, want, err)
	}
}

func exec(t *testing.T, db *sql.DB, statements ...string) {
	t.Helper()
	for _, statement := range statements {
		_, err := db.Exec(statement)
		testenv.Must(t, err)
	}
}

func TestOnlyOurOwnTablesAreUsed(t *testing.T) {
	t.Parallel()
	const (
		sameColumns  = "CREATE TABLE visits (zone VARCHAR(9) PRIMARY KEY, total BIGINT)"
		otherColumns = "CREATE TABLE visits (zone VARCHAR(9) PRIMARY KEY, ad_id BIGINT)"
		theirRow     = "INSERT INTO visits VALUES ('z', 7)"
		versions     = "CREATE TABLE request_guard_schema (name VARCHAR(9) PRIMARY KEY, version BIGINT)"
		version      = "INSERT INTO request_guard_schema VALUES ('test', 1)"
	)
	testenv.EachDatabase(t, func(t *testing.T, server *testenv.Database) {
		for name, before := range map[string][]string{
			"other columns":                       {otherColumns},
			"the same columns, with rows":         {sameColumns, theirRow},
			"other columns, and an early version": {otherColumns, theirRow, versions, version},
		} {
			t.Run(name, func(t *testing.T) {
				dsn, db := server.New(t)
				exec(t, db, before...)
				_, err := visit(t, connect(t, dsn, sqlconn.Options{}))
				if !regexp.MustCompile("table visits.*set prefix").MatchString(fmt.Sprint(err)) {
					t.Errorf("got %v", err)
				}
				if _, err := db.Exec("DELETE FROM visit_notes"); err == nil {
					t.Error("a table was created all the same")
				}
				mustVisit(t, connect(t, dsn, sqlconn.Options{Prefix: "a"}), 1)
				mustVisit(t, connect(t, dsn, sqlconn.Options{Prefix: "b"}), 1)
				mustVisit(t, connect(t, dsn, sqlconn.Options{Prefix: "a_"}), 2)
				exec(t, db, "DELETE FROM a_visits", "DELETE FROM b_request_guard_schema")
			})
		}
		t.Run("a creation that was cut short is finished", func(t *testing.T) {
			dsn, db := server.New(t)
			exec(t, db, versions, sameColumns)
			mustVisit(t, connect(t, dsn, sqlconn.Options{}), 1)
		})
		t.Run("ours stay ours with a further column", func(t *testing.T) {
			dsn, db := server.New(t)
			mustVisit(t, connect(t, dsn, sqlconn.Options{}), 1)
			exec(t, db, "ALTER TABLE visits ADD COLUMN remark BIGINT", "DROP TABLE visit_notes")
			mustVisit(t, connect(t, dsn, sqlconn.Options{}), 2)
			exec(t, db, "DELETE FROM visit_notes")
		})
	})
}

func TestPostgres(t *testing.T) {
	t.Parallel()
	pair := testenv.StartPostgresPair(t)
	t.Run("providers' parameters", func(t *testing.T) {
		dsn, db := pair.Primary.New(t)
		base := strings.TrimSuffix(dsn, "sslmode=disable")
		for i, parameters := range []string{
			"schema=public", "ssl-mode=PREFERRED", "sslMode=disable&pgbouncer=true&connection_limit=1&pool_timeout=20",
			"supa=base-pooler.x&gssencmode=disable", "statement_timeout=9000&TimeZone=UTC&options=-c%20geqo%3Doff",
		} {
			mustVisit(t, connect(t, base+parameters, sqlconn.Options{}), i+1)
		}
		exec(t, db, `CREATE SCHEMA "Guard"`)
		mustVisit(t, connect(t, base+"schema=Guard", sqlconn.Options{}), 1)
		exec(t, db, `DELETE FROM "Guard".visits`)
		_, err := visit(t, connect(t, base+"ssl-mode=REQUIRED", sqlconn.Options{}))
		if err == nil || !strings.Contains(err.Error(), "TLS") {
			t.Errorf("a server without TLS gives %v", err)
		}
	})
	t.Run("a list of hosts passes over the replica", func(t *testing.T) {
		dsn, _ := pair.Primary.New(t)
		dsn = strings.Replace(dsn, pair.Primary.Addr, pair.Replica.Addr+","+pair.Primary.Addr, 1)
		pair.Replica.Await("SELECT COUNT(*) > 0 FROM pg_database WHERE position(datname || '?' IN $1) > 0", dsn)
		mustVisit(t, connect(t, dsn, sqlconn.Options{}), 1)
	})
	t.Run("switchovers", func(t *testing.T) { followsSwitchovers(t, pair, pair.DSN) })
}

func TestALoginThatOutlastsItsCallStillJoinsThePool(t *testing.T) {
	t.Parallel()
	server := testenv.StartPostgres(t)
	dsn, _ := server.New(t)
	conn := connect(t, dsn, sqlconn.Options{})
	mustVisit(t, conn, 1)
	// From now on the server takes a second over each login.
	server.Exec("ALTER SYSTEM SET pre_auth_delay = 1", "SELECT pg_reload_conf()")
	server.Await("SELECT current_setting('pre_auth_delay') = '1s'")
	read := func(inside func() error) error {
		ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
		defer cancel()
		return conn.Read(ctx, schema, func(sqlconn.Session) error { return inside() })
	}
	testenv.Eventually(t, time.Minute, func() error { // two at once need a second connection
		return read(func() error { return read(func() error { return nil }) })
	})
}

func TestMariaDB(t *testing.T) {
	t.Parallel()
	pair := testenv.StartMariaDBPair(t)
	// root may write to a read-only server, and must not.
	t.Run("switchovers", func(t *testing.T) { followsSwitchovers(t, pair, strings.Replace(pair.DSN, "app@", "root@", 1)) })
}

// followsSwitchovers leaves a pool connected to a read-only server whose name has moved.
func followsSwitchovers(t *testing.T, pair *testenv.SQLPair, dsn string) {
	conn := connect(t, dsn, sqlconn.Options{})
	mustVisit(t, conn, 1)
	for want := 2; want <= 3; want++ {
		pair.Switchover()
		pair.Name.Move(pair.Replica.Addr)
		testenv.Eventually(t, time.Minute, func() error {
			_, err := visit(t, conn)
			if err == nil {
				t.Fatal("the old primary took a write")
			}
			if strings.Contains(err.Error(), "read-only") {
				return nil
			}
			return err
		})
		pair.Name.Move(pair.Primary.Addr)
		var total int
		testenv.Eventually(t, 10*time.Second, func() (err error) {
			total, err = visit(t, conn)
			return err
		})
		if total != want {
			t.Errorf("the total is %d, want %d", total, want)
		}
	}
}

func TestALostFileIsPutInOrder(t *testing.T) {
	t.Parallel()
	removeFolder := func(path string) error { return os.RemoveAll(filepath.Dir(path)) }
	for name, c := range map[string]struct {
		lose func(path string) error
		want int
	}{
		"its folder is deleted": {removeFolder, 3},
		"it is deleted":         {os.Remove, 3},
		"its log is deleted":    {func(path string) error { return os.Remove(path + "-wal") }, 3},
		"a backup replaces it":  {func(path string) error { return os.Rename(path+".backup", path) }, 2},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			path := filepath.Join(t.TempDir(), "data", "guard.db")
			backup := connect(t, "sqlite:"+path+".backup", sqlconn.Options{})
			mustVisit(t, backup, 1)
			testenv.Must(t, backup.Destruct())

			reports := make(chan error, 9)
			conn := connect(t, "sqlite:"+path, sqlconn.Options{FileLost: func(_ string, err error) { reports <- err }})
			mustVisit(t, conn, 1)
			mustVisit(t, conn, 2)
			testenv.Must(t, c.lose(path))
			testenv.Must(t, <-reports)
			mustVisit(t, conn, c.want)
			// A second connection sees only what is under the path, as a restarted process would.
			second := connect(t, "sqlite:"+path, sqlconn.Options{})
			mustVisit(t, second, c.want+1)
			testenv.Must(t, second.Destruct())
			info, err := os.Stat(path)
			if err != nil || info.Mode().Perm() != 0o600 {
				t.Errorf("the file is %v: %v", info, err)
			}

			// It is still watched, up to the moment when it is closed.
			testenv.Must(t, errors.Join(removeFolder(path), conn.Destruct()))
			testenv.Must(t, <-reports)
			mustVisit(t, connect(t, "sqlite:"+path, sqlconn.Options{}), c.want+2)
		})
	}
}
