package requestguard

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/certmagic"

	"github.com/caddyrequestguard/caddy-requestguard/internal/bounded/disk"
	"github.com/caddyrequestguard/caddy-requestguard/internal/config"
	"github.com/caddyrequestguard/caddy-requestguard/internal/conn/redisconn"
	"github.com/caddyrequestguard/caddy-requestguard/internal/conn/sqlconn"
)

const (
	// storeTimeout is the most that a call to a store costs a request, unless the store sets its own.
	storeTimeout = redisconn.DefaultTimeout
	// sqliteTimeout is longer, since SQLite waits for this machine's disk.
	sqliteTimeout = 5 * time.Second
)

// redisTarget is a connection and the prefix of its keys.
type redisTarget struct {
	conn   *redisconn.Conn
	prefix string
	// poolKey is the same for targets with the same settings.
	poolKey string
}

// location is the same for targets that reach the same keys, whatever their login.
func (t redisTarget) location() string { return t.conn.Location() + " " + t.prefix }

// redis returns the connection for a directive's settings. Directives with equal settings share it.
func (rt *runtime) redis(own *config.Redis) (redisTarget, error) {
	resolved, err := own.Resolve(rt.app.Redis)
	if err != nil {
		return redisTarget{}, err
	}
	connection := resolved.Connection()
	connection.Warn = func(message string) { processLog().Warn(message) }
	settings, _ := json.Marshal(connection) // it holds only plain values
	for _, file := range []string{resolved.TLSCA, resolved.TLSCert} {
		pem, _ := os.ReadFile(file) // so that a reload picks up renewed certificates; redisconn reports an error
		settings = append(settings, pem...)
	}
	key := fmt.Sprintf("redis %x", sha256.Sum256(settings))
	conn, err := pooled(rt, key, func() (*redisconn.Conn, error) { return redisconn.New(connection) })
	prefix := cmp.Or(resolved.Prefix, appID)
	return redisTarget{conn: conn, prefix: prefix, poolKey: key + prefix}, err
}

// sqlTarget is a connection and the deadline of its calls.
type sqlTarget struct {
	conn    *sqlconn.Conn
	timeout time.Duration
	// maxDisk is the cap on claims that the settings write, if any.
	maxDisk config.Size
	poolKey string
}

// dataFolder returns the folder of our own files. It lies in Caddy's storage if that is
// a local file system, unless only the folder in Caddy's data directory has files already.
func dataFolder(storage certmagic.Storage) string {
	standard := filepath.Join(caddy.AppDataDir(), appID)
	files, ok := storage.(*certmagic.FileStorage)
	if !ok || files.Path == "" {
		return standard
	}
	inStorage := filepath.Join(files.Path, appID)
	if hasFiles(standard) && !hasFiles(inStorage) || disk.IsShared(inStorage) {
		return standard
	}
	return inStorage
}

func hasFiles(dir string) bool {
	files, _ := os.ReadDir(dir) // one that cannot be read has none for us
	return len(files) > 0
}

// embedded returns a SQLite file in our data folder. Claims and clicks have
// one each, so that a large flush of clicks never holds up a payment.
func (rt *runtime) embedded(file string) config.SQL {
	return config.SQL{DSN: "sqlite:" + rt.dataFile(file)}
}

func (rt *runtime) dataFile(name string) string { return filepath.Join(rt.dataFolder, name) }

// sql returns the connection for a directive's settings: its own DSN, else the global one, else an embedded file.
func (rt *runtime) sql(own config.SQL, embeddedFile string, need directoryNeed) (sqlTarget, error) {
	resolved, err := own.Resolve(rt.app.SQL)
	if err != nil {
		return sqlTarget{}, err
	}
	resolved.DSN = cmp.Or(resolved.DSN, rt.embedded(embeddedFile).DSN)
	return rt.database(resolved, need)
}

// database returns the connection for resolved settings.
func (rt *runtime) database(settings config.SQL, need directoryNeed) (sqlTarget, error) {
	key := fmt.Sprintf("sql %x %s", sha256.Sum256([]byte(settings.DSN)), settings.Prefix)
	options := sqlconn.Options{Prefix: settings.Prefix, FileLost: rt.fileLost}
	conn, err := pooled(rt, key, func() (*sqlconn.Conn, error) { return sqlconn.NewWithOptions(settings.DSN, options) })
	if err != nil {
		return sqlTarget{}, err
	}
	timeout := storeTimeout
	if conn.Path() != "" {
		timeout = sqliteTimeout
		rt.needDirectory(filepath.Dir(conn.Path()), need)
	}
	return sqlTarget{conn: conn, timeout: settings.Timeout.Or(timeout), maxDisk: settings.MaxDisk, poolKey: key}, nil
}
