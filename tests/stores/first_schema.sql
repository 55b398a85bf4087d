-- A store with every kind of record, as the first release wrote it. Both databases can load it.
CREATE TABLE alembic_version (
    version_num VARCHAR(32) NOT NULL,
    CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('1');
CREATE TABLE placement_sched_log (
    revision BIGINT NOT NULL,
    token TEXT NOT NULL,
    PRIMARY KEY (revision)
);
INSERT INTO "placement_sched_log" VALUES(0,'');
INSERT INTO "placement_sched_log" VALUES(1,'180698aa51f042b8');
INSERT INTO "placement_sched_log" VALUES(2,'fc9666455d2de8fc');
INSERT INTO "placement_sched_log" VALUES(3,'a918d54e13df3b96');
INSERT INTO "placement_sched_log" VALUES(4,'431c053fb979fde6');
INSERT INTO "placement_sched_log" VALUES(5,'a3dec11965cb909f');
INSERT INTO "placement_sched_log" VALUES(6,'2e3ae6f8ff20f350');
INSERT INTO "placement_sched_log" VALUES(7,'7abe8bc8db88f429');
INSERT INTO "placement_sched_log" VALUES(8,'9f5d2fcb449392d8');
INSERT INTO "placement_sched_log" VALUES(9,'7dfb8a388692542d');
INSERT INTO "placement_sched_log" VALUES(10,'d6805c0e27d7b461');
INSERT INTO "placement_sched_log" VALUES(11,'caeed1569dc39774');
INSERT INTO "placement_sched_log" VALUES(12,'32adad918569d466');
INSERT INTO "placement_sched_log" VALUES(13,'99d828f9e88c8035');
INSERT INTO "placement_sched_log" VALUES(14,'47f785e2022406ed');
CREATE TABLE placement_sched_records (
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    data TEXT,
    revision BIGINT NOT NULL,
    added BIGINT NOT NULL,
    ordinal INTEGER NOT NULL,
    PRIMARY KEY (name, kind)
);
INSERT INTO "placement_sched_records" VALUES('host','a','{"name":"a","capacity":{"cpu":4,"memory":8589934592},"usage":{"cpu":1},"labels":{"pool":"a"},"_reported_at":1798182380.0523388,"_clock_offset":0.0,"_measured_at":{"cpu":1798182380.0523388}}',4,1,2);
INSERT INTO "placement_sched_records" VALUES('rule','apart','{"name":"apart","type":"anti-affinity","match":{"app":"db"}}',1,1,8);
INSERT INTO "placement_sched_records" VALUES('host','b','{"name":"b","capacity":{"cpu":4,"memory":8589934592},"labels":{"pool":"b"}}',1,1,1);
INSERT INTO "placement_sched_records" VALUES('resource','db','{"id":"db","demand":{"cpu":1,"memory":1073741824},"host":"b","labels":{"app":"db"}}',1,1,5);
INSERT INTO "placement_sched_records" VALUES('resource','gone',NULL,2,1,6);
INSERT INTO "placement_sched_records" VALUES('storage_backup','h1','{"at":1798182380.1917791,"working":true,"zone":null,"driver":null}',14,14,0);
INSERT INTO "placement_sched_records" VALUES('storage_report','h1@lvm','{"at":1798182380.17655,"pools":["h1@lvm#_pool0"],"lists_pools":false}',12,12,1);
INSERT INTO "placement_sched_records" VALUES('storage_service','h1@lvm','{"cluster":null,"zone":"az1","state":"up"}',12,12,0);
INSERT INTO "placement_sched_records" VALUES('storage_claim','h1@lvm#_pool0','{"size":60,"volumes":1,"at":1798182380.1880953,"base":null}',13,13,0);
INSERT INTO "placement_sched_records" VALUES('storage_pool','h1@lvm#_pool0','{"name":"h1@lvm#_pool0","backend":"h1@lvm","service":"h1@lvm","capabilities":{"total_capacity_gb":100,"free_capacity_gb":100},"figures":{"total":100.0,"free":100.0,"allocated":0.0,"provisioned":0.0,"reserved_percentage":0.0,"ratio":20.0,"thin":false,"volumes":0},"fault":null}',12,12,2);
INSERT INTO "placement_sched_records" VALUES('lease','l-cbd251dbc0af','{"id":"l-cbd251dbc0af","name":"run","start":"2100-01-01T00:00:00Z","end":"2100-01-02T00:00:00Z","before_end":"2100-01-01T23:00:00Z","reservations":[{"id":"r-73abef55cb91","type":"hosts","min":1,"max":1,"properties":["==","$pool","leased"],"hosts":["leased"]},{"id":"r-24aa840257cf","type":"instances","amount":1,"demand":{"cpu":1},"properties":["==","$pool","spare"],"hosts":["spare"]}]}',5,5,0);
INSERT INTO "placement_sched_records" VALUES('host','leased','{"name":"leased","capacity":{"cpu":4,"memory":8589934592},"labels":{"pool":"leased"}}',1,1,3);
INSERT INTO "placement_sched_records" VALUES('resource','moving','{"id":"moving","demand":{"cpu":0.5},"host":"a","target":"b"}',3,1,7);
INSERT INTO "placement_sched_records" VALUES('host','spare','{"name":"spare","capacity":{"cpu":4,"memory":8589934592},"labels":{"pool":"spare"}}',1,1,4);
INSERT INTO "placement_sched_records" VALUES('group','web','{"name":"web","demand":{"cpu":1},"serial":1,"policies":[{"type":"deletion","version":"1.1","set_up":true}]}',10,6,0);
INSERT INTO "placement_sched_records" VALUES('resource','web-1','{"id":"web-1","demand":{"cpu":1},"host":"spare","labels":{"scaling_group":"web","scaling_group.number":"1","scaling_group.address":"192.0.2.1"},"_arrived_at":1798182380.094528}',11,10,1);
INSERT INTO "placement_sched_records" VALUES('setting','weigher','{"value":"count"}',1,1,0);
CREATE INDEX placement_sched_changes ON placement_sched_records (revision);
