CREATE TABLE goose_db_version (
		id INTEGER PRIMARY KEY AUTOINCREMENT,
		version_id INTEGER NOT NULL,
		is_applied INTEGER NOT NULL,
		tstamp TIMESTAMP DEFAULT (datetime('now'))
	);
INSERT INTO goose_db_version VALUES(1,0,1,'2026-12-25 17:42:46');
INSERT INTO goose_db_version VALUES(2,1,1,'2026-12-25 17:42:46');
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
INSERT INTO meta VALUES(1,'fixture',8,6,1,1,0,22,1,'a',1798224166465,1);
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
INSERT INTO tasks VALUES(2,'shop',0,2,1798220566472,0,1,0,0,0,340,'{"items":3,"scope":{"regions":["eu"],"groups":["web"],"nodes":["edge"]},"deadline":"2100-01-01T00:00:00Z","callback":"https://deploy.example/done","accepted":1798200000000000,"trace":"trace","traced":true}','{"urls":["http://shop.example/a?b=1&c"],"prefixes":["http://shop.example/dir/"],"patterns":[{"host":"shop.example","regex":"\\.css$"}]}');
INSERT INTO tasks VALUES(3,'shop',0,3,1798220566472,0,0,0,6,1,108,'{"items":1,"accepted":1798200000000000,"trace":"trace","traced":true}','{"urls":["http://shop.example/mended"]}');
INSERT INTO tasks VALUES(4,'shop',0,4,1798220566472,0,0,0,0,0,109,'{"items":1,"accepted":1798200000000000,"trace":"trace","traced":true}','{"urls":["http://shop.example/failing"]}');
INSERT INTO tasks VALUES(5,'shop',0,5,1798220566472,0,4,1,0,0,111,'{"items":1,"accepted":1798200000000000,"trace":"trace","traced":true}','{"urls":["http://shop.example/cancelled"]}');
INSERT INTO tasks VALUES(6,'shop',1,1,1798220566472,5,0,0,0,0,108,'{"items":1,"accepted":1798200000000000,"trace":"trace","traced":true}','{"urls":["http://shop.example/launch"]}');
INSERT INTO tasks VALUES(7,'shop',0,0,1798220566472,0,0,0,0,0,141,'{"items":1,"start_at":"2100-01-01T00:00:00Z","accepted":1798200000000000,"trace":"trace","traced":true}','{"urls":["http://shop.example/later"]}');
INSERT INTO tasks VALUES(8,'',0,6,1798220567010,0,0,0,0,0,129,'{"items":1,"accepted":1798200000000000,"trace":"trace","traced":true,"origin":3,"below":1}','{"urls":["http://shop.example/mended"]}');
CREATE TABLE batches (
  token TEXT PRIMARY KEY,
  digest TEXT NOT NULL,
  first_task INTEGER NOT NULL,
  accepted INTEGER NOT NULL,
  trace TEXT NOT NULL
) WITHOUT ROWID;
INSERT INTO batches VALUES('token','digest',2,1798200000000,'trace');
CREATE TABLE timers (
  task INTEGER NOT NULL,
  kind INTEGER NOT NULL,
  due INTEGER NOT NULL,
  attempts INTEGER NOT NULL,
  sent TEXT NOT NULL,
  PRIMARY KEY (task, kind)
) WITHOUT ROWID;
INSERT INTO timers VALUES(2,1,4102444800000,0,'');
INSERT INTO timers VALUES(2,2,1798220566473,0,'');
INSERT INTO timers VALUES(7,0,4102444800000,0,'');
CREATE TABLE nodes (name TEXT PRIMARY KEY, rev INTEGER NOT NULL, body TEXT NOT NULL);
INSERT INTO nodes VALUES('parent',20,'{"name":"parent","region":"eu","tier":1,"instance":"parent","session":"session","cache":"","version":"","health":"ready","seen":"2026-12-25T17:42:47.010410436Z","served":"2026-12-25T17:42:47.010410436Z","cursors":{"first":5,"repeat":5,"final":5,"prefetch":1},"stops":0,"spared":0}');
INSERT INTO nodes VALUES('edge',22,'{"name":"edge","region":"eu","groups":["web"],"tier":2,"instance":"edge","session":"session","cache":"","version":"","health":"ready","hold":"drained","seen":"2026-12-25T17:42:47.011914736Z","served":"2026-12-25T17:42:47.011914736Z","cursors":{"first":5,"repeat":4,"final":3,"prefetch":0},"stops":0,"spared":0}');
CREATE TABLE failures (
  task INTEGER NOT NULL,
  node TEXT NOT NULL,
  lane INTEGER NOT NULL,
  due INTEGER NOT NULL,
  body TEXT NOT NULL,
  work TEXT NOT NULL,
  PRIMARY KEY (task, node)
);
INSERT INTO failures VALUES(4,'edge',0,1798220567511,'{"problems":[{"code":"ecdn","message":"no"}],"attempts":1,"generation":1798220567011915}','[{"code":"ecdn","message":"no","urls":["http://shop.example/failing"]}]');
CREATE TABLE modules (role TEXT NOT NULL, name TEXT NOT NULL, seen INTEGER NOT NULL, body TEXT NOT NULL, PRIMARY KEY (role, name));
DELETE FROM sqlite_sequence;
INSERT INTO sqlite_sequence VALUES('goose_db_version',2);
CREATE INDEX tasks_log ON tasks (lane, seq);
CREATE INDEX tasks_owner ON tasks (owner);
CREATE INDEX batches_accepted ON batches (accepted);
CREATE INDEX timers_due ON timers (kind, due);
CREATE INDEX nodes_rev ON nodes (rev);
CREATE INDEX failures_due ON failures (node, lane, due);
