package testenv

import (
	"errors"
	"os"
	"strings"
	"testing"
	"time"
)

// SQLPair is a primary and its replica, behind one name.
type SQLPair struct {
	Primary, Replica *Database
	Name             *SQLRelay
	// DSN reaches an empty database by that name.
	DSN string

	// handOver makes the primary read-only, and the replica the primary once it has every write.
	handOver func()
}

// Switchover swaps the servers' roles and moves the name. The old primary stays up,
// read-only, and keeps the connections that it has by then.
func (p *SQLPair) Switchover() {
	p.handOver()
	p.Primary, p.Replica = p.Replica, p.Primary
	<-time.After(300 * time.Millisecond) // a name takes a while to move, and pools reconnect meanwhile
	p.Name.Move(p.Primary.Addr)
}

func newSQLPair(t testing.TB, primary, replica *Database) *SQLPair {
	p := &SQLPair{Primary: primary, Replica: replica, Name: StartSQLRelay(t, primary.Addr)}
	dsn, _ := primary.New(t)
	p.DSN = strings.Replace(dsn, primary.Addr, p.Name.Addr, 1)
	return p
}

// Await waits until a query gives true.
func (d *Database) Await(query string, args ...any) {
	d.t.Helper()
	Eventually(d.t, time.Minute, func() error {
		var holds bool
		err := d.Admin.QueryRow(query, args...).Scan(&holds)
		if err == nil && !holds {
			return errors.New("still waiting for " + query)
		}
		return err
	})
}

// StartPostgresPair starts two PostgreSQL servers with streaming replication.
func StartPostgresPair(t testing.TB) *SQLPair {
	t.Helper()
	primary := StartPostgres(t)
	primary.Exec("ALTER SYSTEM SET wal_keep_size = '512MB'", "SELECT pg_reload_conf()")
	replica := startPostgres(t, "pg_basebackup", "-h", "127.0.0.1", "-p", Port(primary.Addr), "-U", "test",
		"--write-recovery-conf", "--checkpoint=fast", "--no-sync")
	p := newSQLPair(t, primary, replica)
	p.handOver = func() {
		p.Primary.Await("SELECT COUNT(*) > 0 FROM pg_stat_replication WHERE state = 'streaming'")
		p.Primary.Exec("ALTER SYSTEM SET primary_conninfo = 'host=127.0.0.1 user=test port=" + Port(p.Replica.Addr) + "'")
		p.Primary.Stop() // which first sends the replica all that is left
		p.Replica.Await("SELECT pg_promote()")
		Must(t, os.WriteFile(p.Primary.data+"/standby.signal", nil, 0o644))
		p.Primary.Start()
	}
	return p
}

// StartMariaDBPair starts two MariaDB servers that each replicate the other.
func StartMariaDBPair(t testing.TB) *SQLPair {
	t.Helper()
	start := func(id string) *Database {
		return StartMariaDBWith(t, "--server-id="+id, "--log-bin=log", "--relay-log=relay", "--binlog-format=ROW")
	}
	primary, replica := start("1"), start("2")
	for follower, leader := range map[*Database]*Database{replica: primary, primary: replica} {
		follower.Exec("CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_USER = 'root', MASTER_USE_GTID = no, "+
			"MASTER_CONNECT_RETRY = 1, MASTER_PORT = "+Port(leader.Addr), "START SLAVE")
	}
	replica.Exec("SET GLOBAL read_only = ON")
	// Applications have an account that read_only applies to, which it does not to root.
	primary.Exec("CREATE USER app@localhost", "GRANT ALL ON `test%`.* TO app@localhost")
	p := newSQLPair(t, primary, replica)
	p.DSN = strings.Replace(p.DSN, "root@", "app@", 1)
	p.handOver = func() {
		p.Primary.Exec("SET GLOBAL read_only = ON")
		var file, included, excluded string
		var position int64
		Must(t, p.Primary.Admin.QueryRow("SHOW MASTER STATUS").Scan(&file, &position, &included, &excluded))
		p.Replica.Await("SELECT MASTER_POS_WAIT(?, ?, 10) >= 0", file, position)
		p.Replica.Exec("SET GLOBAL read_only = OFF")
	}
	return p
}
