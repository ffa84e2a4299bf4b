CREATE TABLE `batches` (
  `token` varbinary(64) NOT NULL,
  `digest` varbinary(64) NOT NULL,
  `first_task` bigint(20) NOT NULL,
  `accepted` bigint(20) NOT NULL,
  `trace` varbinary(128) NOT NULL,
  PRIMARY KEY (`token`),
  KEY `batches_accepted` (`accepted`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `batches` VALUES ('token','digest',2,1798200000000,'trace');
CREATE TABLE `failures` (
  `task` bigint(20) NOT NULL,
  `node` varbinary(128) NOT NULL,
  `lane` tinyint(4) NOT NULL,
  `due` bigint(20) NOT NULL,
  `body` blob NOT NULL,
  `work` longblob NOT NULL,
  PRIMARY KEY (`task`,`node`),
  KEY `failures_due` (`node`,`lane`,`due`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `failures` VALUES (4,'edge',0,1798220568083,'{\"problems\":[{\"code\":\"ecdn\",\"message\":\"no\"}],\"attempts\":1,\"generation\":1798220567583490}','[{\"code\":\"ecdn\",\"message\":\"no\",\"urls\":[\"http://shop.example/failing\"]}]');
CREATE TABLE `goose_db_version` (
  `id` bigint(20) unsigned NOT NULL AUTO_INCREMENT,
  `version_id` bigint(20) NOT NULL,
  `is_applied` tinyint(1) NOT NULL,
  `tstamp` datetime DEFAULT current_timestamp(),
  PRIMARY KEY (`id`)
) ENGINE=InnoDB AUTO_INCREMENT=3 DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `goose_db_version` VALUES (1,0,1,'2026-12-25 17:42:47');
INSERT INTO `goose_db_version` VALUES (2,1,1,'2026-12-25 17:42:47');
CREATE TABLE `meta` (
  `id` int(11) NOT NULL,
  `secret` varbinary(64) NOT NULL DEFAULT '',
  `last_task` bigint(20) NOT NULL DEFAULT 0,
  `purge_head` bigint(20) NOT NULL DEFAULT 0,
  `prefetch_head` bigint(20) NOT NULL DEFAULT 0,
  `purge_floor` bigint(20) NOT NULL DEFAULT 0,
  `prefetch_floor` bigint(20) NOT NULL DEFAULT 0,
  `rev` bigint(20) NOT NULL DEFAULT 0,
  `stops` bigint(20) NOT NULL DEFAULT 0,
  `leader` varbinary(255) NOT NULL DEFAULT '',
  `leader_until` bigint(20) NOT NULL DEFAULT 0,
  `fence` bigint(20) NOT NULL DEFAULT 0,
  PRIMARY KEY (`id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `meta` VALUES (1,'fixture',8,6,1,1,0,21,1,'a',1798224167063,1);
CREATE TABLE `modules` (
  `role` varbinary(16) NOT NULL,
  `name` varbinary(128) NOT NULL,
  `seen` bigint(20) NOT NULL,
  `body` longblob NOT NULL,
  PRIMARY KEY (`role`,`name`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
CREATE TABLE `nodes` (
  `name` varbinary(128) NOT NULL,
  `rev` bigint(20) NOT NULL,
  `body` blob NOT NULL,
  PRIMARY KEY (`name`),
  KEY `nodes_rev` (`rev`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `nodes` VALUES ('edge',21,'{\"name\":\"edge\",\"region\":\"eu\",\"groups\":[\"web\"],\"tier\":2,\"instance\":\"edge\",\"session\":\"session\",\"cache\":\"\",\"version\":\"\",\"health\":\"ready\",\"hold\":\"drained\",\"seen\":\"2026-12-25T17:42:47.583489956Z\",\"served\":\"2026-12-25T17:42:47.583489956Z\",\"cursors\":{\"first\":5,\"repeat\":4,\"final\":3,\"prefetch\":0},\"stops\":0,\"spared\":0}');
INSERT INTO `nodes` VALUES ('parent',19,'{\"name\":\"parent\",\"region\":\"eu\",\"tier\":1,\"instance\":\"parent\",\"session\":\"session\",\"cache\":\"\",\"version\":\"\",\"health\":\"ready\",\"seen\":\"2026-12-25T17:42:47.581249044Z\",\"served\":\"2026-12-25T17:42:47.581249044Z\",\"cursors\":{\"first\":5,\"repeat\":5,\"final\":5,\"prefetch\":1},\"stops\":0,\"spared\":0}');
CREATE TABLE `tasks` (
  `num` bigint(20) NOT NULL,
  `owner` varbinary(128) NOT NULL,
  `lane` tinyint(4) NOT NULL,
  `seq` bigint(20) NOT NULL,
  `entered` bigint(20) NOT NULL,
  `after_seq` bigint(20) NOT NULL,
  `ending` tinyint(4) NOT NULL DEFAULT 0,
  `stop_no` bigint(20) NOT NULL DEFAULT 0,
  `echo_seq` bigint(20) NOT NULL DEFAULT 0,
  `echo_tier` tinyint(4) NOT NULL DEFAULT 0,
  `size` int(11) NOT NULL,
  `body` mediumblob NOT NULL,
  `work` longblob NOT NULL,
  PRIMARY KEY (`num`),
  KEY `tasks_log` (`lane`,`seq`),
  KEY `tasks_owner` (`owner`,`num`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `tasks` VALUES (2,'shop',0,2,1798220567070,0,1,0,0,0,340,'{\"items\":3,\"scope\":{\"regions\":[\"eu\"],\"groups\":[\"web\"],\"nodes\":[\"edge\"]},\"deadline\":\"2100-01-01T00:00:00Z\",\"callback\":\"https://deploy.example/done\",\"accepted\":1798200000000000,\"trace\":\"trace\",\"traced\":true}','{\"urls\":[\"http://shop.example/a?b=1&c\"],\"prefixes\":[\"http://shop.example/dir/\"],\"patterns\":[{\"host\":\"shop.example\",\"regex\":\"\\\\.css$\"}]}');
INSERT INTO `tasks` VALUES (3,'shop',0,3,1798220567070,0,0,0,6,1,108,'{\"items\":1,\"accepted\":1798200000000000,\"trace\":\"trace\",\"traced\":true}','{\"urls\":[\"http://shop.example/mended\"]}');
INSERT INTO `tasks` VALUES (4,'shop',0,4,1798220567070,0,0,0,0,0,109,'{\"items\":1,\"accepted\":1798200000000000,\"trace\":\"trace\",\"traced\":true}','{\"urls\":[\"http://shop.example/failing\"]}');
INSERT INTO `tasks` VALUES (5,'shop',0,5,1798220567070,0,4,1,0,0,111,'{\"items\":1,\"accepted\":1798200000000000,\"trace\":\"trace\",\"traced\":true}','{\"urls\":[\"http://shop.example/cancelled\"]}');
INSERT INTO `tasks` VALUES (6,'shop',1,1,1798220567070,5,0,0,0,0,108,'{\"items\":1,\"accepted\":1798200000000000,\"trace\":\"trace\",\"traced\":true}','{\"urls\":[\"http://shop.example/launch\"]}');
INSERT INTO `tasks` VALUES (7,'shop',0,0,1798220567070,0,0,0,0,0,141,'{\"items\":1,\"start_at\":\"2100-01-01T00:00:00Z\",\"accepted\":1798200000000000,\"trace\":\"trace\",\"traced\":true}','{\"urls\":[\"http://shop.example/later\"]}');
INSERT INTO `tasks` VALUES (8,'',0,6,1798220567581,0,0,0,0,0,129,'{\"items\":1,\"accepted\":1798200000000000,\"trace\":\"trace\",\"traced\":true,\"origin\":3,\"below\":1}','{\"urls\":[\"http://shop.example/mended\"]}');
CREATE TABLE `timers` (
  `task` bigint(20) NOT NULL,
  `kind` tinyint(4) NOT NULL,
  `due` bigint(20) NOT NULL,
  `attempts` int(11) NOT NULL,
  `sent` varbinary(16) NOT NULL,
  PRIMARY KEY (`task`,`kind`),
  KEY `timers_due` (`kind`,`due`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `timers` VALUES (2,1,4102444800000,0,'');
INSERT INTO `timers` VALUES (2,2,1798220567071,0,'');
INSERT INTO `timers` VALUES (7,0,4102444800000,0,'');
