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
INSERT INTO "placement_sched_log" VALUES(1,'87f67d76ae4ac991');
INSERT INTO "placement_sched_log" VALUES(2,'7e31c6d97f41e91f');
INSERT INTO "placement_sched_log" VALUES(3,'d9625a79c720d3ad');
INSERT INTO "placement_sched_log" VALUES(4,'74261a48a9ce7a25');
INSERT INTO "placement_sched_log" VALUES(5,'3800d192e12582e1');
INSERT INTO "placement_sched_log" VALUES(6,'950bc41c30f978fe');
INSERT INTO "placement_sched_log" VALUES(7,'4fe2552007328b87');
INSERT INTO "placement_sched_log" VALUES(8,'bf4f44f557c3e381');
INSERT INTO "placement_sched_log" VALUES(9,'0e25288f366056a0');
INSERT INTO "placement_sched_log" VALUES(10,'26be8b5cf953239d');
INSERT INTO "placement_sched_log" VALUES(11,'f3a818f6dc13559c');
INSERT INTO "placement_sched_log" VALUES(12,'17defd98663a4a4a');
INSERT INTO "placement_sched_log" VALUES(13,'e90fc020deb4e171');
INSERT INTO "placement_sched_log" VALUES(14,'26a1d9cfb96984fa');
CREATE TABLE placement_sched_records (
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    data TEXT,
    revision BIGINT NOT NULL,
    added BIGINT NOT NULL,
    ordinal INTEGER NOT NULL,
    PRIMARY KEY (name, kind)
);
INSERT INTO "placement_sched_records" VALUES('host','a','{"name":"a","capacity":{"cpu":4,"memory":8589934592},"usage":{"cpu":1},"labels":{"pool":"a"},"_reported_at":1798179327.7635887,"_measured_at":1798179327.7635887}',4,1,2);
INSERT INTO "placement_sched_records" VALUES('rule','apart','{"name":"apart","type":"anti-affinity","match":{"app":"db"}}',1,1,8);
INSERT INTO "placement_sched_records" VALUES('host','b','{"name":"b","capacity":{"cpu":4,"memory":8589934592},"labels":{"pool":"b"}}',1,1,1);
INSERT INTO "placement_sched_records" VALUES('resource','db','{"id":"db","demand":{"cpu":1,"memory":1073741824},"host":"b","labels":{"app":"db"}}',1,1,5);
INSERT INTO "placement_sched_records" VALUES('resource','gone',NULL,2,1,6);
INSERT INTO "placement_sched_records" VALUES('storage_backup','h1','{"at":1798179327.939,"working":true,"zone":null,"driver":null}',14,14,0);
INSERT INTO "placement_sched_records" VALUES('storage_report','h1@lvm','{"at":1798179327.9204643,"pools":["h1@lvm#_pool0"],"lists_pools":false}',12,12,1);
INSERT INTO "placement_sched_records" VALUES('storage_service','h1@lvm','{"cluster":null,"zone":"az1","state":"up"}',12,12,0);
INSERT INTO "placement_sched_records" VALUES('storage_claim','h1@lvm#_pool0','{"size":60,"volumes":1,"at":1798179327.9345303,"base":null}',13,13,0);
INSERT INTO "placement_sched_records" VALUES('storage_pool','h1@lvm#_pool0','{"name":"h1@lvm#_pool0","backend":"h1@lvm","service":"h1@lvm","capabilities":{"total_capacity_gb":100,"free_capacity_gb":100},"figures":{"total":100.0,"free":100.0,"allocated":0.0,"provisioned":0.0,"reserved_percentage":0.0,"ratio":20.0,"thin":false,"volumes":0},"fault":null}',12,12,2);
INSERT INTO "placement_sched_records" VALUES('lease','l-fff5676b3060','{"id":"l-fff5676b3060","name":"run","start":"2100-01-01T00:00:00Z","end":"2100-01-02T00:00:00Z","before_end":"2100-01-01T23:00:00Z","reservations":[{"id":"r-c8aa548d14ae","type":"hosts","min":1,"max":1,"properties":["==","$pool","leased"],"hosts":["leased"]},{"id":"r-aa31ca5c1739","type":"instances","amount":1,"demand":{"cpu":1},"properties":["==","$pool","spare"],"hosts":["spare"]}]}',5,5,0);
INSERT INTO "placement_sched_records" VALUES('host','leased','{"name":"leased","capacity":{"cpu":4,"memory":8589934592},"labels":{"pool":"leased"}}',1,1,3);
INSERT INTO "placement_sched_records" VALUES('resource','moving','{"id":"moving","demand":{"cpu":0.5},"host":"a","target":"b"}',3,1,7);
INSERT INTO "placement_sched_records" VALUES('host','spare','{"name":"spare","capacity":{"cpu":4,"memory":8589934592},"labels":{"pool":"spare"}}',1,1,4);
INSERT INTO "placement_sched_records" VALUES('group','web','{"name":"web","demand":{"cpu":1},"serial":1,"policies":[{"type":"deletion","version":"1.1","set_up":true}]}',10,6,0);
INSERT INTO "placement_sched_records" VALUES('resource','web-1','{"id":"web-1","demand":{"cpu":1},"host":"spare","labels":{"scaling_group":"web","scaling_group.number":"1","scaling_group.address":"192.0.2.1"},"_arrived_at":1798179327.8361223}',11,10,1);
INSERT INTO "placement_sched_records" VALUES('setting','weigher','{"value":"count"}',1,1,0);
CREATE INDEX placement_sched_changes ON placement_sched_records (revision);
