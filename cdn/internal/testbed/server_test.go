package testbed

import (
	"database/sql"
	"testing"
)

func TestMariaDBKeepsACommitThroughAKill(t *testing.T) {
	s := MariaDB(t)
	dsn := s.NewDatabase(t)
	if s.NewDatabase(t) == dsn {
		t.Fatal("two databases share a name")
	}
	db, err := sql.Open("mysql", dsn)
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	db.SetMaxIdleConns(0)
	if _, err := db.Exec("CREATE TABLE kept ENGINE=InnoDB SELECT 7 AS n"); err != nil {
		t.Fatal(err)
	}
	if s.Kill(); s.ready() {
		t.Fatal("it answers after Kill")
	}
	s.Start()
	var n int
	if err := db.QueryRow("SELECT n FROM kept").Scan(&n); err != nil || n != 7 {
		t.Fatalf("read %d, %v", n, err)
	}
}
