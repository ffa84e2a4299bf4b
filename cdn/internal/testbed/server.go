package testbed

import (
	"bufio"
	"context"
	"database/sql"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	_ "github.com/go-sql-driver/mysql" // for NewDatabase
)

// Server is a process that runs until its test ends. Kill and Start are not for concurrent use.
type Server struct {
	Addr string
	// URL is set for Redis.
	URL string

	t         testing.TB
	dir       string
	command   []string
	ready     func() bool
	process   *os.Process
	exited    chan struct{}
	databases atomic.Int64
}

// Redis starts a Redis that saves nothing, so it is empty after Kill and Start. The options are redis-server's.
func Redis(t testing.TB, options ...string) *Server {
	t.Helper()
	program := Need(t, "redis-server")
	s, port := newServer(t)
	s.URL = "redis://" + s.Addr
	s.command = append([]string{program, "--bind", "127.0.0.1", "--port", port, "--save", "", "--dir", s.dir}, options...)
	s.ready = func() bool {
		answer := s.firstLine("PING\r\n")
		return strings.HasPrefix(answer, "+PONG") || strings.HasPrefix(answer, "-NOAUTH")
	}
	s.Start()
	return s
}

// MariaDB starts a MariaDB that flushes at every commit.
func MariaDB(t testing.TB) *Server {
	t.Helper()
	program := Need(t, "mariadbd")
	s, port := newServer(t)
	s.command = []string{
		program, "--no-defaults", "--bind-address=127.0.0.1", "--port=" + port, "--socket=", "--skip-name-resolve",
		"--datadir=" + s.dir, "--tmpdir=" + s.dir, "--pid-file=" + filepath.Join(s.dir, "pid"),
		// Without accounts it needs no system tables, which take seconds to install.
		"--skip-grant-tables",
		"--innodb-flush-log-at-trx-commit=1", "--innodb-log-file-size=32M", "--innodb-stats-persistent=0",
		"--character-set-server=utf8mb4", "--max-connections=500",
	}
	if os.Geteuid() == 0 {
		s.command = append(s.command, "--user=root")
	}
	// InnoDB cannot recover from a kill until its new files have been written out once, which this run does as it ends.
	if said, err := exec.Command(program, append(s.command[1:], "--bootstrap")...).CombinedOutput(); err != nil {
		t.Fatalf("%s --bootstrap: %v\n%s", program, err, said)
	}
	s.ready = func() bool { return s.exec("DO 1") == nil }
	s.Start()
	return s
}

func newServer(t testing.TB) (s *Server, port string) {
	s = &Server{t: t, Addr: FreeAddr(t), dir: t.TempDir()}
	t.Cleanup(s.Kill)
	_, port, _ = strings.Cut(s.Addr, ":")
	return s, port
}

// Start starts the server again after Kill, with the same port and files, and waits until it answers.
func (s *Server) Start() {
	s.t.Helper()
	if s.process != nil {
		s.t.Fatalf("%s is running already", s.command[0])
	}
	output, err := os.Create(filepath.Join(s.dir, "output.log"))
	if err != nil {
		s.t.Fatal(err)
	}
	defer output.Close()
	cmd := exec.Command(s.command[0], s.command[1:]...)
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = s.dir, output, output, dieWithParent()
	if err := cmd.Start(); err != nil {
		s.t.Fatal(err)
	}
	exited := make(chan struct{})
	s.process, s.exited = cmd.Process, exited
	go func() {
		_ = cmd.Wait()
		close(exited)
	}()
	Eventually(s.t, s.command[0]+" answers", func() bool {
		select {
		case <-exited:
			said, _ := os.ReadFile(output.Name())
			s.t.Fatalf("%s ended with %v:\n%s", s.command[0], cmd.ProcessState, said)
		default:
		}
		return s.ready()
	})
}

// Kill ends the server with SIGKILL and waits until it is gone.
func (s *Server) Kill() {
	if s.process != nil {
		_ = s.process.Kill()
		<-s.exited
		s.process = nil
	}
}

// NewDatabase makes an empty database in a MariaDB, and returns its DSN for go-sql-driver/mysql.
func (s *Server) NewDatabase(t testing.TB) string {
	t.Helper()
	name := fmt.Sprintf("test%d", s.databases.Add(1))
	if err := s.exec("CREATE DATABASE " + name); err != nil {
		t.Fatal(err)
	}
	return s.dsn() + name
}

func (s *Server) dsn() string { return "root@tcp(" + s.Addr + ")/" }

func (s *Server) exec(statement string) error {
	db, err := sql.Open("mysql", s.dsn())
	if err != nil {
		return err
	}
	defer db.Close()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	_, err = db.ExecContext(ctx, statement)
	return err
}

func (s *Server) firstLine(request string) string {
	conn, err := net.Dial("tcp", s.Addr)
	if err != nil {
		return ""
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(patience))
	fmt.Fprint(conn, request)
	line, _ := bufio.NewReader(conn).ReadString('\n')
	return line
}
