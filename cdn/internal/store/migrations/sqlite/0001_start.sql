-- +goose Up
-- The one row that every writer locks first. Numbers are drawn under that lock, so they become visible in order.
CREATE TABLE meta (
  id INTEGER PRIMARY KEY,
  secret TEXT NOT NULL DEFAULT '',
  last_task INTEGER NOT NULL DEFAULT 0,
  purge_head INTEGER NOT NULL DEFAULT 0,
  prefetch_head INTEGER NOT NULL DEFAULT 0,
  purge_floor INTEGER NOT NULL DEFAULT 0,
  prefetch_floor INTEGER NOT NULL DEFAULT 0,
  rev INTEGER NOT NULL DEFAULT 0,
  stops INTEGER NOT NULL DEFAULT 0,
  leader TEXT NOT NULL DEFAULT '',
  leader_until INTEGER NOT NULL DEFAULT 0,
  fence INTEGER NOT NULL DEFAULT 0
);
INSERT INTO meta (id) VALUES (1);

-- The logs. A scheduled task has seq 0 until it is due. Times are Unix milliseconds. The items are in work, apart
-- from body, since they may take megabytes and a state does not depend on them.
CREATE TABLE tasks (
  num INTEGER PRIMARY KEY,
  owner TEXT NOT NULL,
  lane INTEGER NOT NULL,
  seq INTEGER NOT NULL,
  entered INTEGER NOT NULL,
  after_seq INTEGER NOT NULL,
  ending INTEGER NOT NULL DEFAULT 0,
  stop_no INTEGER NOT NULL DEFAULT 0,
  echo_seq INTEGER NOT NULL DEFAULT 0,
  echo_tier INTEGER NOT NULL DEFAULT 0,
  size INTEGER NOT NULL,
  body TEXT NOT NULL,
  work TEXT NOT NULL
);
CREATE INDEX tasks_log ON tasks (lane, seq);
CREATE INDEX tasks_owner ON tasks (owner);

CREATE TABLE batches (
  token TEXT PRIMARY KEY,
  digest TEXT NOT NULL,
  first_task INTEGER NOT NULL,
  accepted INTEGER NOT NULL,
  trace TEXT NOT NULL
) WITHOUT ROWID;
CREATE INDEX batches_accepted ON batches (accepted);

CREATE TABLE timers (
  task INTEGER NOT NULL,
  kind INTEGER NOT NULL,
  due INTEGER NOT NULL,
  attempts INTEGER NOT NULL,
  sent TEXT NOT NULL,
  PRIMARY KEY (task, kind)
) WITHOUT ROWID;
CREATE INDEX timers_due ON timers (kind, due);

CREATE TABLE nodes (name TEXT PRIMARY KEY, rev INTEGER NOT NULL, body TEXT NOT NULL);
CREATE INDEX nodes_rev ON nodes (rev);

-- due is 0 once nothing is left to retry. work has the problems of body again, with their items.
CREATE TABLE failures (
  task INTEGER NOT NULL,
  node TEXT NOT NULL,
  lane INTEGER NOT NULL,
  due INTEGER NOT NULL,
  body TEXT NOT NULL,
  work TEXT NOT NULL,
  PRIMARY KEY (task, node)
);
CREATE INDEX failures_due ON failures (node, lane, due);

CREATE TABLE modules (role TEXT NOT NULL, name TEXT NOT NULL, seen INTEGER NOT NULL, body TEXT NOT NULL, PRIMARY KEY (role, name));
