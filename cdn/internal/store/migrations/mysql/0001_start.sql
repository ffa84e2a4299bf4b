-- +goose Up
-- The tables of ../sqlite, which explains them. MySQL cannot roll DDL back, so each statement can be run again.
CREATE TABLE IF NOT EXISTS meta (
  id INT PRIMARY KEY,
  secret VARBINARY(64) NOT NULL DEFAULT '',
  last_task BIGINT NOT NULL DEFAULT 0,
  purge_head BIGINT NOT NULL DEFAULT 0,
  prefetch_head BIGINT NOT NULL DEFAULT 0,
  purge_floor BIGINT NOT NULL DEFAULT 0,
  prefetch_floor BIGINT NOT NULL DEFAULT 0,
  rev BIGINT NOT NULL DEFAULT 0,
  stops BIGINT NOT NULL DEFAULT 0,
  leader VARBINARY(255) NOT NULL DEFAULT '',
  leader_until BIGINT NOT NULL DEFAULT 0,
  fence BIGINT NOT NULL DEFAULT 0
) ENGINE = InnoDB;
INSERT IGNORE INTO meta (id) VALUES (1);

CREATE TABLE IF NOT EXISTS tasks (
  num BIGINT PRIMARY KEY,
  owner VARBINARY(128) NOT NULL,
  lane TINYINT NOT NULL,
  seq BIGINT NOT NULL,
  entered BIGINT NOT NULL,
  after_seq BIGINT NOT NULL,
  ending TINYINT NOT NULL DEFAULT 0,
  stop_no BIGINT NOT NULL DEFAULT 0,
  echo_seq BIGINT NOT NULL DEFAULT 0,
  echo_tier TINYINT NOT NULL DEFAULT 0,
  size INT NOT NULL,
  body MEDIUMBLOB NOT NULL,
  work LONGBLOB NOT NULL,
  KEY tasks_log (lane, seq),
  KEY tasks_owner (owner, num)
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS batches (
  token VARBINARY(64) PRIMARY KEY,
  digest VARBINARY(64) NOT NULL,
  first_task BIGINT NOT NULL,
  accepted BIGINT NOT NULL,
  trace VARBINARY(128) NOT NULL,
  KEY batches_accepted (accepted)
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS timers (
  task BIGINT NOT NULL,
  kind TINYINT NOT NULL,
  due BIGINT NOT NULL,
  attempts INT NOT NULL,
  sent VARBINARY(16) NOT NULL,
  PRIMARY KEY (task, kind),
  KEY timers_due (kind, due)
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS nodes (
  name VARBINARY(128) PRIMARY KEY,
  rev BIGINT NOT NULL,
  body BLOB NOT NULL,
  KEY nodes_rev (rev)
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS failures (
  task BIGINT NOT NULL,
  node VARBINARY(128) NOT NULL,
  lane TINYINT NOT NULL,
  due BIGINT NOT NULL,
  body BLOB NOT NULL,
  work LONGBLOB NOT NULL,
  PRIMARY KEY (task, node),
  KEY failures_due (node, lane, due)
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS modules (
  role VARBINARY(16) NOT NULL,
  name VARBINARY(128) NOT NULL,
  seen BIGINT NOT NULL,
  body LONGBLOB NOT NULL,
  PRIMARY KEY (role, name)
) ENGINE = InnoDB;
