package sqlconn

import (
	"fmt"
	"path/filepath"
	"testing"
)

func TestKeptStatementsGiveTheSameAnswersAsNewOnes(t *testing.T) {
	path := filepath.Join(t.TempDir(), "test.db")
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	must(createPrivate(path))
	db := openSQLite(path, sqliteWriter, 1)
	defer db.Close()
	conn, err := db.Conn(t.Context())
	must(err)
	defer conn.Close()
	expect := func(query string, arg, want int) {
		t.Helper()
		var got int
		must(conn.QueryRowContext(t.Context(), query, arg).Scan(&got))
		if got != want {
			t.Errorf("%s of %d is %d, want %d", query, arg, got, want)
		}
	}

	// The same statement runs while an earlier use still has rows to give.
	const query = "SELECT value + ? FROM json_each('[1, 2, 3]')"
	expect(query, 0, 1)
	rows, err := conn.QueryContext(t.Context(), query, 10)
	must(err)
	defer rows.Close()
	sum := 0
	for rows.Next() {
		var value int
		must(rows.Scan(&value))
		sum += value
		expect(query, 100, 101)
	}
	if must(rows.Err()); sum != 36 {
		t.Errorf("the outer rows add up to %d, want 36", sum)
	}

	for i := range 3 * maxStatements {
		expect(fmt.Sprint("SELECT ? + ", i), 1, 1+i)
	}
	must(conn.Raw(func(raw any) error {
		if kept := len(raw.(*keepingConn).idle); kept == 0 || kept > maxStatements {
			return fmt.Errorf("%d statements are kept", kept)
		}
		return nil
	}))
}
