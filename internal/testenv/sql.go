package testenv

import (
	"database/sql"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/caddyrequestguard/caddy-requestguard/internal/conn/sqlconn"
)

// Database is a running database server, or for SQLite just a folder.
type Database struct {
	*Process
	// Addr is where a server listens, and Admin is a connection to it that may do anything.
	Addr  string
	Admin *sql.DB

	data string
	// create makes an empty database and returns how the plugin and how
	// database/sql reach it.
	create  func(name string) (dsn, driver, driverDSN string)
	created atomic.Int64
}

// New returns the DSN of an empty database, and a connection to it.
func (d *Database) New(t testing.TB) (string, *sql.DB) {
	t.Helper()
	dsn, driver, driverDSN := d.create(fmt.Sprint("test", d.created.Add(1)))
	return dsn, open(t, driver, driverDSN)
}

func open(t testing.TB, driver, dsn string) *sql.DB {
	t.Helper()
	db, err := sql.Open(driver, dsn)
	Must(t, err)
	t.Cleanup(func() { _ = db.Close() })
	return db
}

// Databases start each of the supported databases.
var Databases = []struct {
	Name  string
	Start func(testing.TB) *Database
}{{"sqlite", StartSQLite}, {"postgres", StartPostgres}, {"mariadb", StartMariaDB}}

// EachDatabase runs a subtest on each of Databases.
func EachDatabase(t *testing.T, test func(t *testing.T, server *Database)) {
	for _, d := range Databases {
		t.Run(d.Name, func(t *testing.T) { test(t, d.Start(t)) })
	}
}

// EachServer runs a subtest on each of Databases but SQLite.
func EachServer(t *testing.T, test func(t *testing.T, server *Database)) {
	for _, d := range Databases[1:] {
		t.Run(d.Name, func(t *testing.T) { test(t, d.Start(t)) })
	}
}

// ConnectSQL opens a connection that ends with the test.
func ConnectSQL(t testing.TB, dsn string) *sqlconn.Conn {
	t.Helper()
	conn, err := sqlconn.New(dsn)
	Must(t, err)
	t.Cleanup(func() { _ = conn.Destruct() })
	return conn
}

// StartSQLite makes a folder for database files.
func StartSQLite(t testing.TB) *Database {
	dir := t.TempDir()
	return &Database{create: func(name string) (string, string, string) {
		path := filepath.Join(dir, name+".db")
		return "sqlite:" + path, "sqlite", path + "?_pragma=busy_timeout(10000)"
	}}
}

// StartPostgres starts PostgreSQL.
func StartPostgres(t testing.TB) *Database {
	t.Helper()
	return startPostgres(t, "initdb", "-U", "test", "-A", "trust", "-E", "UTF8", "--no-sync")
}

// startPostgres starts a server on the data that one of PostgreSQL's programs makes.
func startPostgres(t testing.TB, program string, args ...string) *Database {
	t.Helper()
	initdb, err := filepath.EvalSymlinks(Program(t, "initdb", "postgresql", "/usr/lib/postgresql/*/bin/initdb"))
	Must(t, err)
	bin := filepath.Dir(initdb)
	dir, command := serverHome(t, "postgres")
	d := &Database{Addr: FreeAddr(t), data: dir + "/data"}
	run(t, command(filepath.Join(bin, program), append(args, "-D", d.data)...))
	dsn := func(name string) string { return "postgres://test@" + d.Addr + "/" + name + "?sslmode=disable" }
	d.Admin = open(t, "pgx", dsn("postgres"))
	d.Process = Launch(t, func() *exec.Cmd {
		return command(filepath.Join(bin, "postgres"), "-D", d.data, "-h", "127.0.0.1", "-p", Port(d.Addr), "-k", dir)
	}, d.Admin.Ping)
	t.Cleanup(d.Stop) // a killed server would leave its children behind
	d.create = func(name string) (string, string, string) {
		d.Exec("CREATE DATABASE " + name)
		return dsn(name), "pgx", dsn(name)
	}
	return d
}

// StartMariaDB starts MariaDB.
func StartMariaDB(t testing.TB) *Database { return StartMariaDBWith(t) }

// StartMariaDBWith starts MariaDB with further options of the server.
func StartMariaDBWith(t testing.TB, options ...string) *Database {
	t.Helper()
	server := Program(t, "mariadbd", "mariadb-server", "/usr/sbin/mariadbd")
	dir, command := serverHome(t, "mysql")
	d := &Database{Addr: FreeAddr(t), data: dir + "/data"}
	common := []string{"--no-defaults", "--datadir=" + d.data, "--tmpdir=" + dir}
	install := Program(t, "mariadb-install-db", "mariadb-server")
	run(t, command(install, append(common, "--auth-root-authentication-method=normal", "--skip-test-db")...))
	listen := []string{"--bind-address=127.0.0.1", "--port=" + Port(d.Addr), "--socket=" + dir + "/socket"}
	d.Admin = open(t, "mysql", "root@tcp("+d.Addr+")/")
	d.Process = Launch(t, func() *exec.Cmd {
		return command(server, slices.Concat(common, listen, options)...)
	}, d.Admin.Ping)
	d.stopSignal = syscall.SIGTERM // it ignores SIGINT
	d.create = func(name string) (string, string, string) {
		d.Exec("CREATE DATABASE " + name)
		return "mysql://root@" + d.Addr + "/" + name, "mysql", "root@tcp(" + d.Addr + ")/" + name
	}
	return d
}

// Exec runs statements as the server's administrator.
func (d *Database) Exec(statements ...string) {
	d.t.Helper()
	for _, statement := range statements {
		_, err := d.Admin.Exec(statement)
		Must(d.t, err)
	}
}

// StartPgBouncer starts PgBouncer in transaction mode, with two connections to
// PostgreSQL for each database, and returns its address.
func StartPgBouncer(t testing.TB, postgres *Database) string {
	t.Helper()
	program := Program(t, "pgbouncer", "pgbouncer", "/usr/sbin/pgbouncer")
	dir, command := serverHome(t, "postgres")
	addr := FreeAddr(t)
	config := fmt.Sprintf(`[databases]
* = host=127.0.0.1 port=%s user=test
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %s
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 2
`, Port(postgres.Addr), Port(addr))
	Must(t, os.WriteFile(dir+"/pgbouncer.ini", []byte(config), 0o644))
	ping := open(t, "pgx", "postgres://test@"+addr+"/postgres?sslmode=disable").Ping
	Launch(t, func() *exec.Cmd { return command(program, dir+"/pgbouncer.ini") }, ping)
	return addr
}

// Readable returns a copy of a file that MariaDB can read under its own account.
func Readable(t testing.TB, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	Must(t, err)
	dir, _ := serverHome(t, "mysql")
	path = filepath.Join(dir, filepath.Base(path))
	Must(t, os.WriteFile(path, content, 0o644))
	return path
}

// serverHome makes a folder for a server that refuses to run as root, and a
// function that runs programs as its owner.
func serverHome(t testing.TB, account string) (string, func(string, ...string) *exec.Cmd) {
	t.Helper()
	dir, err := os.MkdirTemp("", account) // t.TempDir's parent is private
	Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	var credential *syscall.Credential
	if os.Geteuid() == 0 {
		owner, err := user.Lookup(account)
		Must(t, err)
		uid, _ := strconv.Atoi(owner.Uid)
		gid, _ := strconv.Atoi(owner.Gid)
		Must(t, os.Chown(dir, uid, gid))
		credential = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
	}
	return dir, func(program string, args ...string) *exec.Cmd {
		cmd := exec.Command(program, args...)
		cmd.Dir, cmd.SysProcAttr = dir, &syscall.SysProcAttr{Credential: credential}
		return cmd
	}
}

func run(t testing.TB, cmd *exec.Cmd) {
	t.Helper()
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", cmd.Path, err, output)
	}
}
