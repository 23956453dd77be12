package sqlconn_test

import (
	"regexp"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/caddyrequestguard/caddy-requestguard/internal/conn/sqlconn"
	"github.com/caddyrequestguard/caddy-requestguard/internal/testenv"
)

func TestAServerWithFewConnectionsFailsNoCall(t *testing.T) {
	t.Parallel()
	testenv.EachServer(t, func(t *testing.T, server *testenv.Database) {
		dsn, db := server.New(t)
		sleep := "SELECT SLEEP(0.05)"
		if strings.HasPrefix(dsn, "postgres") {
			sleep = "SELECT pg_sleep(0.05)"
			exec(t, db, "CREATE ROLE few LOGIN CONNECTION LIMIT 3", "GRANT ALL ON SCHEMA public TO few")
		} else {
			exec(t, db, "CREATE USER few@localhost WITH MAX_USER_CONNECTIONS 3", "GRANT ALL ON *.* TO few@localhost")
		}
		conn := connect(t, regexp.MustCompile(`//\w+@`).ReplaceAllString(dsn, "//few@"), sqlconn.Options{})
		mustVisit(t, conn, 1)
		var group errgroup.Group
		for range 16 {
			group.Go(func() error {
				return conn.Read(t.Context(), schema, func(db sqlconn.Session) error {
					_, err := db.Exec(sleep)
					return err
				})
			})
		}
		testenv.Must(t, group.Wait())
	})
}
