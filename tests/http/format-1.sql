-- A dump of what `Durability.fill` stored in format 1. It never changes.
PRAGMA application_id = 1347375955;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE gangs (
    name TEXT PRIMARY KEY,
    sequence INTEGER NOT NULL,
    body TEXT NOT NULL,
    arrived INTEGER NOT NULL,
    ended TEXT CHECK (ended IN ('finished', 'cancelled')),
    checkpoint INTEGER,
    is_damaged INTEGER NOT NULL DEFAULT 0,
    evicted_at INTEGER,
    evicted_cause TEXT,
    evicted_for TEXT
) STRICT;
INSERT INTO "gangs" VALUES('victim',1,'{"grace":"1h","name":"victim","roles":[{"name":"worker","replicas":3,"requests":{"gpu":8},"selector":{"ib":"a"}}]}',1798227511756,NULL,NULL,0,1798227511836,'preempt','taker');
INSERT INTO "gangs" VALUES('partly-done',2,'{"name":"partly-done","queue":"team","roles":[{"name":"worker","replicas":3,"requests":{"gpu":2},"selector":{"ib":"b"}}]}',1798227511767,NULL,1798227511778,0,NULL,NULL,NULL);
INSERT INTO "gangs" VALUES('grown',3,'{"name":"grown","roles":[{"name":"worker","replicas":1,"requests":{"gpu":0.5},"selector":{"ib":"c"}}]}',1798227511784,NULL,NULL,0,NULL,NULL,NULL);
INSERT INTO "gangs" VALUES('damaged',4,'{"name":"damaged","roles":[{"name":"worker","replicas":3,"requests":{"gpu":8},"selector":{"ib":"d"}}]}',1798227511794,NULL,NULL,1,NULL,NULL,NULL);
INSERT INTO "gangs" VALUES('done',6,'{"name":"done","roles":[{"name":"worker","replicas":1,"requests":{"gpu":1},"selector":{"ib":"c"}}]}',1798227511818,'finished',NULL,0,NULL,NULL,NULL);
INSERT INTO "gangs" VALUES('cancelled',8,'{"name":"cancelled","roles":[{"name":"worker","replicas":1,"requests":{"gpu":1},"selector":{"ib":"c"}}]}',1798227511828,'cancelled',NULL,0,NULL,NULL,NULL);
INSERT INTO "gangs" VALUES('taker',9,'{"name":"taker","priority":1,"roles":[{"name":"worker","replicas":1,"requests":{"gpu":8},"selector":{"ib":"a"}}]}',1798227511837,NULL,NULL,0,NULL,NULL,NULL);
CREATE TABLE histories (
    plugin TEXT PRIMARY KEY,
    history TEXT NOT NULL
) STRICT;
CREATE TABLE nodes (
    name TEXT PRIMARY KEY,
    body TEXT NOT NULL
) STRICT;
INSERT INTO "nodes" VALUES('a-0','{"count":3,"labels":{"ib":"a"},"name":"a","resources":{"cpu":64,"gpu":8}}');
INSERT INTO "nodes" VALUES('a-1','{"count":3,"labels":{"ib":"a"},"name":"a","resources":{"cpu":64,"gpu":8}}');
INSERT INTO "nodes" VALUES('a-2','{"count":3,"labels":{"ib":"a"},"name":"a","resources":{"cpu":64,"gpu":8}}');
INSERT INTO "nodes" VALUES('b-0','{"count":3,"labels":{"ib":"b"},"name":"b","resources":{"cpu":64,"gpu":8}}');
INSERT INTO "nodes" VALUES('b-1','{"count":3,"labels":{"ib":"b"},"name":"b","resources":{"cpu":64,"gpu":8}}');
INSERT INTO "nodes" VALUES('b-2','{"count":3,"labels":{"ib":"b"},"name":"b","resources":{"cpu":64,"gpu":8}}');
INSERT INTO "nodes" VALUES('c-0','{"count":3,"labels":{"ib":"c"},"name":"c","resources":{"cpu":64,"gpu":8}}');
INSERT INTO "nodes" VALUES('c-1','{"count":3,"labels":{"ib":"c"},"name":"c","resources":{"cpu":64,"gpu":8}}');
INSERT INTO "nodes" VALUES('c-2','{"count":3,"labels":{"ib":"c"},"name":"c","resources":{"cpu":64,"gpu":8}}');
INSERT INTO "nodes" VALUES('d-0','{"count":3,"labels":{"ib":"d"},"name":"d","resources":{"cpu":64,"gpu":8}}');
INSERT INTO "nodes" VALUES('d-1','{"count":3,"labels":{"ib":"d"},"name":"d","resources":{"cpu":64,"gpu":8}}');
INSERT INTO "nodes" VALUES('odd é','{"cordoned":true,"labels":{},"name":"odd é","resources":{"cpu":64,"gpu":0},"taints":["x=y:NoSchedule"]}');
CREATE TABLE probe (bytes BLOB) STRICT;
CREATE TABLE sizes (
    gang TEXT NOT NULL REFERENCES gangs ON DELETE CASCADE,
    role TEXT NOT NULL,
    replicas INTEGER NOT NULL,
    min INTEGER NOT NULL,
    PRIMARY KEY (gang, role)
) STRICT, WITHOUT ROWID;
INSERT INTO "sizes" VALUES('grown','worker',4,2);
INSERT INTO "sizes" VALUES('victim','worker',2,2);
CREATE TABLE tasks (
    gang TEXT NOT NULL REFERENCES gangs ON DELETE CASCADE,
    role TEXT NOT NULL,
    replica INTEGER NOT NULL,
    placement INTEGER NOT NULL,
    state TEXT NOT NULL CHECK (state IN ('running', 'draining', 'finished')),
    node TEXT NOT NULL,
    devices TEXT NOT NULL,
    since INTEGER NOT NULL,
    PRIMARY KEY (gang, role, replica, placement)
) STRICT, WITHOUT ROWID;
INSERT INTO "tasks" VALUES('damaged','worker',0,1798227511717005,'running','d-0','[0, 1, 2, 3, 4, 5, 6, 7]',1798227511795);
INSERT INTO "tasks" VALUES('damaged','worker',1,1798227511717005,'running','d-1','[0, 1, 2, 3, 4, 5, 6, 7]',1798227511795);
INSERT INTO "tasks" VALUES('grown','worker',0,1798227511717003,'running','c-0','[0]',1798227511784);
INSERT INTO "tasks" VALUES('grown','worker',1,1798227511717004,'running','c-0','[0]',1798227511789);
INSERT INTO "tasks" VALUES('grown','worker',2,1798227511717004,'running','c-0','[1]',1798227511789);
INSERT INTO "tasks" VALUES('grown','worker',3,1798227511717004,'running','c-0','[1]',1798227511789);
INSERT INTO "tasks" VALUES('partly-done','worker',0,1798227511717002,'running','b-0','[0, 1]',1798227511768);
INSERT INTO "tasks" VALUES('partly-done','worker',1,1798227511717002,'finished','b-0','[2, 3]',1798227511768);
INSERT INTO "tasks" VALUES('partly-done','worker',2,1798227511717002,'running','b-0','[4, 5]',1798227511768);
INSERT INTO "tasks" VALUES('victim','worker',0,1798227511717001,'draining','a-0','[0, 1, 2, 3, 4, 5, 6, 7]',1798227511758);
INSERT INTO "tasks" VALUES('victim','worker',1,1798227511717001,'draining','a-1','[0, 1, 2, 3, 4, 5, 6, 7]',1798227511758);
INSERT INTO "tasks" VALUES('victim','worker',2,1798227511717001,'draining','a-2','[0, 1, 2, 3, 4, 5, 6, 7]',1798227511758);
COMMIT;
