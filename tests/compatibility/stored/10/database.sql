BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL,
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('10');
CREATE TABLE arrays (
	id BIGINT NOT NULL,
	indices TEXT NOT NULL,
	size INTEGER NOT NULL,
	at_once INTEGER,
	ends TEXT NOT NULL,
	ended BIGINT,
	PRIMARY KEY (id)
);
INSERT INTO "arrays" VALUES(6,'3',1,NULL,'{"succeeded":1}',1767607203516);
INSERT INTO "arrays" VALUES(16,'0-2',3,2,'{}',NULL);
INSERT INTO "arrays" VALUES(20,'0-2',3,NULL,'{}',NULL);
INSERT INTO "arrays" VALUES(100,'3',1,NULL,'{"succeeded":1}',1767603607511);
CREATE TABLE attempt_activity (
	job BIGINT NOT NULL,
	number INTEGER NOT NULL,
	saved BIGINT NOT NULL,
	sums TEXT NOT NULL,
	idleness TEXT NOT NULL,
	PRIMARY KEY (job, number)
);
INSERT INTO "attempt_activity" VALUES(1,1,1767607202084,'{"work:steps":[120.0,8880.0]}','{"idle_for":0,"idle_seen":0,"told":false,"stopped":false}');
CREATE TABLE attempts (
	job BIGINT NOT NULL,
	number INTEGER NOT NULL,
	slots TEXT NOT NULL,
	gpu_uuids TEXT NOT NULL,
	started BIGINT NOT NULL,
	contract BIGINT NOT NULL,
	debug BOOLEAN NOT NULL,
	running_since BIGINT,
	demoted BIGINT,
	notice BIGINT,
	cause TEXT,
	displaced_by BIGINT,
	forced BOOLEAN NOT NULL,
	ended BIGINT,
	outcome TEXT NOT NULL,
	exit_code INTEGER,
	message TEXT,
	handles TEXT,
	pool TEXT,
	budget TEXT,
	displaced_by_label TEXT, centigpus BIGINT, amounts TEXT, governed_since BIGINT DEFAULT '0' NOT NULL, saved BIGINT, save_stamp BIGINT, lost BIGINT DEFAULT '0' NOT NULL, borrowed BOOLEAN DEFAULT 0 NOT NULL, peak_memory BIGINT,
	PRIMARY KEY (job, number),
	CONSTRAINT ends_after_start CHECK (ended >= started),
	FOREIGN KEY(job) REFERENCES jobs (id)
);
INSERT INTO "attempts" VALUES(1,1,'{"h100-0":[0,1,2,3],"h100-1":[0,1,2,3]}','["GPU-h100-0-0","GPU-h100-0-1","GPU-h100-0-2","GPU-h100-0-3","GPU-h100-1-0","GPU-h100-1-1","GPU-h100-1-2","GPU-h100-1-3"]',1767607200974,3600000,0,1767607201068,NULL,NULL,NULL,NULL,0,1767607202084,'completed',0,NULL,NULL,'h100','language/pretraining',NULL,NULL,NULL,0,1767607201089,15270356,0,0,10100736);
INSERT INTO "attempts" VALUES(2,1,'{"h100-0":[0]}','["GPU-h100-0-0"]',1767607202341,3600000,0,1767607202413,NULL,NULL,NULL,NULL,0,1767607202431,'failed',2,NULL,NULL,'h100','vision',NULL,NULL,NULL,0,NULL,NULL,0,0,10559488);
INSERT INTO "attempts" VALUES(2,2,'{"h100-1":[0]}','["GPU-h100-1-0"]',1767607202443,3600000,0,1767607202500,NULL,NULL,NULL,NULL,0,1767607202515,'failed',2,NULL,NULL,'h100','vision',NULL,NULL,NULL,0,NULL,NULL,0,0,10543104);
INSERT INTO "attempts" VALUES(3,1,'{"h100-0":[0]}','["GPU-h100-0-0"]',1767607202591,300,0,1767607202629,NULL,1767607202935,'timeout',NULL,0,1767607203059,'timeout',143,NULL,NULL,'h100','audio',NULL,NULL,NULL,0,NULL,NULL,0,0,10543104);
INSERT INTO "attempts" VALUES(5,1,'{"l4-0":[0,1,2,3]}','["GPU-l4-0-0","GPU-l4-0-1","GPU-l4-0-2","GPU-l4-0-3"]',1767607203217,0,0,1767607203243,NULL,1767607203285,'preempted',7,0,1767607203451,'preempted',143,NULL,NULL,'l4','language/pretraining','6_3',NULL,NULL,0,NULL,NULL,42,0,10543104);
INSERT INTO "attempts" VALUES(7,1,'{"l4-0":[0]}','["GPU-l4-0-0"]',1767607203461,3600000,0,1767607203500,NULL,NULL,NULL,NULL,0,1767607203516,'completed',0,NULL,NULL,'l4','language/evaluation',NULL,NULL,NULL,0,NULL,NULL,0,0,10543104);
INSERT INTO "attempts" VALUES(8,1,'{"l4-0":[0]}','["GPU-l4-0-0"]',1767607203576,3600000,0,1767607203596,NULL,1767607203815,'drained',NULL,1,1767607203948,'drained',130,NULL,NULL,'l4','language/pretraining',NULL,NULL,NULL,0,NULL,NULL,219,0,10559488);
INSERT INTO "attempts" VALUES(8,2,'{"l4-0":[0]}','["GPU-l4-0-0"]',1767607203972,3600000,0,1767607204020,NULL,NULL,NULL,NULL,0,1767607204027,'completed',0,NULL,NULL,'l4','language/pretraining',NULL,NULL,NULL,0,NULL,NULL,0,0,10559488);
INSERT INTO "attempts" VALUES(9,1,'{"l4-0":[0]}','["GPU-l4-0-0"]',1767607206768,3600000,0,NULL,NULL,NULL,NULL,NULL,0,NULL,'running',NULL,NULL,NULL,'l4','language/pretraining',NULL,NULL,NULL,0,NULL,NULL,0,0,NULL);
INSERT INTO "attempts" VALUES(10,1,'{"l4-0":[1]}','["GPU-l4-0-1"]',1767607206800,3600000,0,1767607206831,NULL,1767607206847,'cancelled',NULL,0,NULL,'running',NULL,NULL,NULL,'l4','language/pretraining',NULL,NULL,NULL,0,NULL,NULL,0,0,NULL);
INSERT INTO "attempts" VALUES(11,1,'{"l4-0":[2]}','["GPU-l4-0-2"]',1767607206871,3600000,0,1767607206898,NULL,NULL,NULL,NULL,0,NULL,'running',NULL,NULL,NULL,'l4','vision',NULL,NULL,NULL,0,NULL,NULL,0,0,NULL);
INSERT INTO "attempts" VALUES(12,1,'{"l4-0":[]}','[]',1767607206942,3600000,0,1767607206997,NULL,NULL,NULL,NULL,0,NULL,'running',NULL,NULL,NULL,'l4','language/pretraining',NULL,NULL,NULL,0,NULL,NULL,0,0,NULL);
INSERT INTO "attempts" VALUES(13,1,'{"l4-0":[2]}','["GPU-l4-0-2"]',1767607207011,3600000,0,1767607207033,NULL,NULL,NULL,NULL,0,NULL,'running',NULL,NULL,NULL,'l4','language/pretraining',NULL,NULL,NULL,0,NULL,NULL,0,0,NULL);
INSERT INTO "attempts" VALUES(14,1,'{"h100-0":[0,1,2,3],"h100-1":[0,1,2,3]}','["GPU-h100-0-0","GPU-h100-0-1","GPU-h100-0-2","GPU-h100-0-3","GPU-h100-1-0","GPU-h100-1-1","GPU-h100-1-2","GPU-h100-1-3"]',1767607207056,7200000,0,1767607207088,NULL,NULL,NULL,NULL,0,NULL,'running',NULL,NULL,NULL,'h100','language/pretraining',NULL,NULL,NULL,0,NULL,NULL,0,0,NULL);
INSERT INTO "attempts" VALUES(101,1,'{"old-2":[0],"sold":[0,1]}','["GPU-old-2-0"]',1767607147511,3600000,0,1767607147511,NULL,NULL,NULL,NULL,0,NULL,'running',NULL,NULL,'["0"]','old','vision',NULL,300,'{"old-2":[4000,1073741824,0],"sold":[2000,0,0]}',1767607207523,NULL,NULL,0,0,NULL);
INSERT INTO "attempts" VALUES(10000000001,1,'{"old-2":[0],"sold":[0,1]}','["GPU-old-2-0"]',1767600007511,3600000,0,1767600007511,NULL,NULL,NULL,NULL,0,1767603607511,'completed',0,NULL,'["0"]','old','vision',NULL,300,'{"old-2":[4000,1073741824,0],"sold":[2000,0,0]}',1767607207523,NULL,NULL,0,0,NULL);
CREATE TABLE budget_activity (
	hour BIGINT NOT NULL,
	pool TEXT NOT NULL,
	budget TEXT NOT NULL,
	measure TEXT NOT NULL,
	since BIGINT NOT NULL,
	until BIGINT NOT NULL,
	total DOUBLE NOT NULL,
	gpu_time DOUBLE NOT NULL,
	PRIMARY KEY (hour, pool, budget, measure)
);
INSERT INTO "budget_activity" VALUES(1767607200000,'h100','language/pretraining','work:steps',1767607200974,1767607202084,120.0,8880.0);
CREATE TABLE budget_changes (
	version BIGINT NOT NULL,
	at BIGINT NOT NULL,
	author TEXT NOT NULL,
	reason TEXT NOT NULL,
	sentences TEXT NOT NULL,
	paths TEXT NOT NULL,
	edits TEXT NOT NULL,
	moved TEXT,
	granted BIGINT,
	undoes BIGINT,
	standing TEXT NOT NULL,
	PRIMARY KEY (version)
);
INSERT INTO "budget_changes" VALUES(1,1767607200135,'fairgpu','the configuration file','["remove default","add language with share 50; pool_shares h100=70; managers ada","add language/pretraining with share 70; purpose ''Next base model''; members ada, bo","add language/evaluation with share 30; max_gpu_hours 500","add vision with share 50; min_gpus 1","add speech with share 5"]','["default","language","language/pretraining","language/evaluation","vision","speech"]','[["default",{"path":"default","share":1,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},null],["language",null,{"path":"language","share":50.0,"pool_shares":{"h100":70.0},"purpose":"","members":[],"managers":["ada"],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false}],["language/pretraining",null,{"path":"language/pretraining","share":70.0,"pool_shares":{},"purpose":"Next base model","members":["ada","bo"],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false}],["language/evaluation",null,{"path":"language/evaluation","share":30.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":500.0,"archived":false}],["vision",null,{"path":"vision","share":50.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":1,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false}],["speech",null,{"path":"speech","share":5.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false}]]',NULL,NULL,NULL,'[{"path":"language","share":50.0,"pool_shares":{"h100":70.0},"purpose":"","members":[],"managers":["ada"],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"language/pretraining","share":70.0,"pool_shares":{},"purpose":"Next base model","members":["ada","bo"],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"language/evaluation","share":30.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":500.0,"archived":false},{"path":"vision","share":50.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":1,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"speech","share":5.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false}]');
INSERT INTO "budget_changes" VALUES(2,1767607204315,'admin','a wider brief','["move speech to audio"]','["speech","audio"]','[]','["speech","audio"]',NULL,NULL,'[{"path":"language","share":50.0,"pool_shares":{"h100":70.0},"purpose":"","members":[],"managers":["ada"],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"language/pretraining","share":70.0,"pool_shares":{},"purpose":"Next base model","members":["ada","bo"],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"language/evaluation","share":30.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":500.0,"archived":false},{"path":"vision","share":50.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":1,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"audio","share":5.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false}]');
INSERT INTO "budget_changes" VALUES(3,1767607204475,'admin','the project is over','["archive audio"]','["audio"]','[["audio",{"path":"audio","share":5.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"audio","share":5.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":true}]]',NULL,NULL,NULL,'[{"path":"language","share":50.0,"pool_shares":{"h100":70.0},"purpose":"","members":[],"managers":["ada"],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"language/pretraining","share":70.0,"pool_shares":{},"purpose":"Next base model","members":["ada","bo"],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"language/evaluation","share":30.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":500.0,"archived":false},{"path":"vision","share":50.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":1,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"audio","share":5.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":true}]');
INSERT INTO "budget_changes" VALUES(4,1767607204506,'ada','a typo','["change language/evaluation: share 30 -> 3; max_gpus none -> 6"]','["language/evaluation"]','[["language/evaluation",{"path":"language/evaluation","share":30.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":500.0,"archived":false},{"path":"language/evaluation","share":3.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":6,"preempt_after":0,"max_gpu_hours":500.0,"archived":false}]]',NULL,NULL,NULL,'[{"path":"language","share":50.0,"pool_shares":{"h100":70.0},"purpose":"","members":[],"managers":["ada"],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"language/pretraining","share":70.0,"pool_shares":{},"purpose":"Next base model","members":["ada","bo"],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"language/evaluation","share":3.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":6,"preempt_after":0,"max_gpu_hours":500.0,"archived":false},{"path":"vision","share":50.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":1,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"audio","share":5.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":true}]');
INSERT INTO "budget_changes" VALUES(5,1767607204518,'ada','undo of version 4','["change language/evaluation: share 3 -> 30; max_gpus 6 -> none"]','["language/evaluation"]','[["language/evaluation",{"path":"language/evaluation","share":3.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":6,"preempt_after":0,"max_gpu_hours":500.0,"archived":false},{"path":"language/evaluation","share":30.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":500.0,"archived":false}]]',NULL,NULL,4,'[{"path":"language","share":50.0,"pool_shares":{"h100":70.0},"purpose":"","members":[],"managers":["ada"],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"language/pretraining","share":70.0,"pool_shares":{},"purpose":"Next base model","members":["ada","bo"],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"language/evaluation","share":30.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":500.0,"archived":false},{"path":"vision","share":50.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":1,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"audio","share":5.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":true}]');
INSERT INTO "budget_changes" VALUES(6,1767607204542,'admin','a demo','["grant 1: share 90 for vision from 2026-01-05T10:00:04.542Z until 2026-01-06T10:00:04.542Z"]','["vision"]','[]',NULL,1,NULL,'[{"path":"language","share":50.0,"pool_shares":{"h100":70.0},"purpose":"","members":[],"managers":["ada"],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"language/pretraining","share":70.0,"pool_shares":{},"purpose":"Next base model","members":["ada","bo"],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"language/evaluation","share":30.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":500.0,"archived":false},{"path":"vision","share":50.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":1,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"audio","share":5.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":true}]');
INSERT INTO "budget_changes" VALUES(7,1767607204568,'admin','it was called off','["grant 1 is revoked (share 90 for vision)"]','["vision"]','[]',NULL,NULL,NULL,'[{"path":"language","share":50.0,"pool_shares":{"h100":70.0},"purpose":"","members":[],"managers":["ada"],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"language/pretraining","share":70.0,"pool_shares":{},"purpose":"Next base model","members":["ada","bo"],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"language/evaluation","share":30.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":500.0,"archived":false},{"path":"vision","share":50.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":1,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"audio","share":5.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":true}]');
INSERT INTO "budget_changes" VALUES(8,1767607204612,'ada','request 1 by bo: a deadline','["grant 2: share 80 for language/pretraining from 2026-01-05T10:00:04.612Z until 2026-01-08T10:00:04.612Z"]','["language/pretraining"]','[]',NULL,2,NULL,'[{"path":"language","share":50.0,"pool_shares":{"h100":70.0},"purpose":"","members":[],"managers":["ada"],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"language/pretraining","share":70.0,"pool_shares":{},"purpose":"Next base model","members":["ada","bo"],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"language/evaluation","share":30.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":500.0,"archived":false},{"path":"vision","share":50.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":1,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"audio","share":5.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":true}]');
CREATE TABLE budget_trees (
	version INTEGER NOT NULL,
	at BIGINT NOT NULL,
	author TEXT NOT NULL,
	reason TEXT NOT NULL,
	budgets TEXT NOT NULL,
	moved TEXT,
	PRIMARY KEY (version)
);
INSERT INTO "budget_trees" VALUES(1,1767599907511,'fairgpu','the configuration file','[{"path":"language","share":50.0,"pool_shares":{"h100":70.0},"purpose":"","members":[],"managers":["ada"],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"language/pretraining","share":70.0,"pool_shares":{},"purpose":"Next base model","members":["ada","bo"],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"language/evaluation","share":30.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":500.0,"archived":false},{"path":"vision","share":50.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":1,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"speech","share":5.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false}]',NULL);
INSERT INTO "budget_trees" VALUES(2,1767607204315,'admin','a wider brief','[{"path":"language","share":50.0,"pool_shares":{"h100":70.0},"purpose":"","members":[],"managers":["ada"],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"language/pretraining","share":70.0,"pool_shares":{},"purpose":"Next base model","members":["ada","bo"],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"language/evaluation","share":30.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":500.0,"archived":false},{"path":"vision","share":50.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":1,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"audio","share":5.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false}]','["speech","audio"]');
INSERT INTO "budget_trees" VALUES(3,1767607204475,'admin','the project is over','[{"path":"language","share":50.0,"pool_shares":{"h100":70.0},"purpose":"","members":[],"managers":["ada"],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"language/pretraining","share":70.0,"pool_shares":{},"purpose":"Next base model","members":["ada","bo"],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"language/evaluation","share":30.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":500.0,"archived":false},{"path":"vision","share":50.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":1,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"audio","share":5.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":true}]',NULL);
INSERT INTO "budget_trees" VALUES(4,1767607204506,'ada','a typo','[{"path":"language","share":50.0,"pool_shares":{"h100":70.0},"purpose":"","members":[],"managers":["ada"],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"language/pretraining","share":70.0,"pool_shares":{},"purpose":"Next base model","members":["ada","bo"],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"language/evaluation","share":3.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":6,"preempt_after":0,"max_gpu_hours":500.0,"archived":false},{"path":"vision","share":50.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":1,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"audio","share":5.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":true}]',NULL);
INSERT INTO "budget_trees" VALUES(5,1767607204518,'ada','undo of version 4','[{"path":"language","share":50.0,"pool_shares":{"h100":70.0},"purpose":"","members":[],"managers":["ada"],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"language/pretraining","share":70.0,"pool_shares":{},"purpose":"Next base model","members":["ada","bo"],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"language/evaluation","share":30.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":500.0,"archived":false},{"path":"vision","share":50.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":1,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"audio","share":5.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":true}]',NULL);
INSERT INTO "budget_trees" VALUES(6,1767607204542,'admin','a demo','[{"path":"language","share":50.0,"pool_shares":{"h100":70.0},"purpose":"","members":[],"managers":["ada"],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"language/pretraining","share":70.0,"pool_shares":{},"purpose":"Next base model","members":["ada","bo"],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"language/evaluation","share":30.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":500.0,"archived":false},{"path":"vision","share":90.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":1,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"audio","share":5.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":true}]',NULL);
INSERT INTO "budget_trees" VALUES(7,1767607204568,'admin','it was called off','[{"path":"language","share":50.0,"pool_shares":{"h100":70.0},"purpose":"","members":[],"managers":["ada"],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"language/pretraining","share":70.0,"pool_shares":{},"purpose":"Next base model","members":["ada","bo"],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"language/evaluation","share":30.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":500.0,"archived":false},{"path":"vision","share":50.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":1,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"audio","share":5.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":true}]',NULL);
INSERT INTO "budget_trees" VALUES(8,1767607204612,'ada','request 1 by bo: a deadline','[{"path":"language","share":50.0,"pool_shares":{"h100":70.0},"purpose":"","members":[],"managers":["ada"],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"language/pretraining","share":80.0,"pool_shares":{},"purpose":"Next base model","members":["ada","bo"],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"language/evaluation","share":30.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":500.0,"archived":false},{"path":"vision","share":50.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":1,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"audio","share":5.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":true}]',NULL);
CREATE TABLE contexts (
	job BIGINT NOT NULL,
	context TEXT NOT NULL,
	PRIMARY KEY (job),
	FOREIGN KEY(job) REFERENCES jobs (id)
);
INSERT INTO "contexts" VALUES(9,'{"cwd":null,"env":{},"inherited_env":{"PATH":"/usr/bin:/bin"},"webhook":null,"secrets":[],"volume_paths":[],"snapshot":null,"script":null,"slurm":null,"indices":null}');
INSERT INTO "contexts" VALUES(10,'{"cwd":null,"env":{},"inherited_env":{"PATH":"/usr/bin:/bin"},"webhook":null,"secrets":[],"volume_paths":[],"snapshot":null,"script":null,"slurm":null,"indices":null}');
INSERT INTO "contexts" VALUES(11,'{"cwd":null,"env":{},"inherited_env":{"PATH":"/usr/bin:/bin"},"webhook":null,"secrets":[],"volume_paths":[],"snapshot":null,"script":null,"slurm":null,"indices":null}');
INSERT INTO "contexts" VALUES(12,'{"cwd":null,"env":{},"inherited_env":{"PATH":"/usr/bin:/bin"},"webhook":null,"secrets":[],"volume_paths":[],"snapshot":null,"script":null,"slurm":null,"indices":null}');
INSERT INTO "contexts" VALUES(13,'{"cwd":null,"env":{},"inherited_env":{"PATH":"/usr/bin:/bin"},"webhook":null,"secrets":[],"volume_paths":[],"snapshot":null,"script":null,"slurm":null,"indices":null}');
INSERT INTO "contexts" VALUES(14,'{"cwd":null,"env":{},"inherited_env":{"PATH":"/usr/bin:/bin"},"webhook":null,"secrets":[],"volume_paths":[],"snapshot":null,"script":null,"slurm":null,"indices":null}');
INSERT INTO "contexts" VALUES(15,'{"cwd":null,"env":{},"inherited_env":{"PATH":"/usr/bin:/bin"},"webhook":null,"secrets":[],"volume_paths":[],"snapshot":null,"script":null,"slurm":null,"indices":null}');
INSERT INTO "contexts" VALUES(17,'{"cwd":null,"env":{},"inherited_env":{"PATH":"/usr/bin:/bin"},"webhook":null,"secrets":[],"volume_paths":[],"snapshot":null,"script":null,"slurm":null,"indices":"0-2"}');
INSERT INTO "contexts" VALUES(21,'{"cwd":null,"env":{},"inherited_env":{"PATH":"/usr/bin:/bin"},"webhook":null,"secrets":[],"volume_paths":[],"snapshot":null,"script":null,"slurm":null,"indices":"0-2"}');
INSERT INTO "contexts" VALUES(24,'{"cwd":null,"env":{},"inherited_env":{"PATH":"/usr/bin:/bin"},"webhook":null,"secrets":[],"volume_paths":[],"snapshot":null,"script":null,"slurm":null,"indices":null}');
INSERT INTO "contexts" VALUES(25,'{"cwd":null,"env":{"RATE":"0.1"},"inherited_env":{"PATH":"/usr/bin:/bin"},"webhook":null,"secrets":[],"volume_paths":[],"snapshot":null,"script":null,"slurm":null,"indices":null}');
INSERT INTO "contexts" VALUES(26,'{"cwd":null,"env":{},"inherited_env":{"PATH":"/usr/bin:/bin"},"webhook":null,"secrets":[],"volume_paths":[],"snapshot":null,"script":null,"slurm":null,"indices":null}');
INSERT INTO "contexts" VALUES(27,'{"cwd":null,"env":{},"inherited_env":{"PATH":"/usr/bin:/bin"},"webhook":null,"secrets":[],"volume_paths":[],"snapshot":null,"script":null,"slurm":null,"indices":null}');
INSERT INTO "contexts" VALUES(28,'{"cwd":null,"env":{},"inherited_env":{"PATH":"/usr/bin:/bin"},"webhook":null,"secrets":[],"volume_paths":[],"snapshot":null,"script":null,"slurm":null,"indices":null}');
INSERT INTO "contexts" VALUES(29,'{"cwd":null,"env":{},"inherited_env":{"PATH":"/usr/bin:/bin"},"webhook":null,"secrets":[],"volume_paths":[],"snapshot":null,"script":"#!/bin/sh\n#SBATCH --gpus=1\ncd \"$SLURM_SUBMIT_DIR\" && echo scripted\n","slurm":null,"indices":null}');
INSERT INTO "contexts" VALUES(30,'{"cwd":null,"env":{},"inherited_env":{"PATH":"/usr/bin:/bin"},"webhook":null,"secrets":[],"volume_paths":[],"snapshot":"685e16a921c2f2cd2935c297bfc2d5663e0b9b93142142e5fddd74fd1d5147bf","script":null,"slurm":null,"indices":null}');
INSERT INTO "contexts" VALUES(31,'{"cwd":null,"env":{},"inherited_env":{"PATH":"/usr/bin:/bin"},"webhook":null,"secrets":[],"volume_paths":[],"snapshot":null,"script":null,"slurm":null,"indices":null}');
CREATE TABLE events (
	id INTEGER NOT NULL,
	at BIGINT NOT NULL,
	kind TEXT NOT NULL,
	job BIGINT,
	details TEXT NOT NULL,
	PRIMARY KEY (id)
);
INSERT INTO "events" VALUES(1,1767607200135,'budgets changed',NULL,'{"by":"fairgpu","reason":"the configuration file","changes":["remove default","add language with share 50; pool_shares h100=70; managers ada","add language/pretraining with share 70; purpose ''Next base model''; members ada, bo","add language/evaluation with share 30; max_gpu_hours 500","add vision with share 50; min_gpus 1","add speech with share 5"]}');
INSERT INTO "events" VALUES(2,1767607200458,'node sick',NULL,'{"node":"old-1","cause":"check disk exited with status 1"}');
INSERT INTO "events" VALUES(3,1767607200458,'repair draining',NULL,'{"node":"old-1","cause":"check disk exited with status 1"}');
INSERT INTO "events" VALUES(4,1767607200458,'repair repairing',NULL,'{"node":"old-1","cause":"check disk exited with status 1"}');
INSERT INTO "events" VALUES(5,1767607200615,'repair escalated',NULL,'{"node":"old-1","cause":"check disk exited with status 1","problem":"the repair command exited with status 1"}');
INSERT INTO "events" VALUES(6,1767607200919,'token created',NULL,'{"token":1,"user":"ada","by":"admin"}');
INSERT INTO "events" VALUES(7,1767607200947,'token created',NULL,'{"token":2,"user":"bo","by":"admin"}');
INSERT INTO "events" VALUES(8,1767607200974,'job submitted',1,'{"user":"ada","budget":"language/pretraining","gpus":8}');
INSERT INTO "events" VALUES(9,1767607200974,'attempt started',1,'{"attempt":1,"nodes":["h100-0","h100-1"]}');
INSERT INTO "events" VALUES(10,1767607202099,'attempt ended',1,'{"attempt":1,"outcome":"completed","status":0}');
INSERT INTO "events" VALUES(11,1767607202099,'job finished',1,'{"state":"succeeded"}');
INSERT INTO "events" VALUES(12,1767607202341,'job submitted',2,'{"user":"bo","budget":"vision","gpus":1}');
INSERT INTO "events" VALUES(13,1767607202341,'attempt started',2,'{"attempt":1,"nodes":["h100-0"]}');
INSERT INTO "events" VALUES(14,1767607202443,'attempt ended',2,'{"attempt":1,"outcome":"failed","status":2}');
INSERT INTO "events" VALUES(15,1767607202443,'attempt started',2,'{"attempt":2,"nodes":["h100-1"]}');
INSERT INTO "events" VALUES(16,1767607202539,'attempt ended',2,'{"attempt":2,"outcome":"failed","status":2}');
INSERT INTO "events" VALUES(17,1767607202539,'job finished',2,'{"state":"failed"}');
INSERT INTO "events" VALUES(18,1767607202591,'job submitted',3,'{"user":"ada","budget":"speech","gpus":1}');
INSERT INTO "events" VALUES(19,1767607202591,'attempt started',3,'{"attempt":1,"nodes":["h100-0"]}');
INSERT INTO "events" VALUES(20,1767607202935,'notice sent',3,'{"attempt":1,"cause":"timeout"}');
INSERT INTO "events" VALUES(21,1767607203071,'attempt ended',3,'{"attempt":1,"outcome":"timeout","status":143}');
INSERT INTO "events" VALUES(22,1767607203071,'job finished',3,'{"state":"failed"}');
INSERT INTO "events" VALUES(23,1767607203135,'job submitted',4,'{"user":"ada","budget":"language/pretraining","gpus":1}');
INSERT INTO "events" VALUES(24,1767607203135,'job finished',4,'{"state":"cancelled"}');
INSERT INTO "events" VALUES(25,1767607203217,'job submitted',5,'{"user":"ada","budget":"language/pretraining","gpus":4}');
INSERT INTO "events" VALUES(26,1767607203217,'attempt started',5,'{"attempt":1,"nodes":["l4-0"]}');
INSERT INTO "events" VALUES(27,1767607203285,'array submitted',6,'{"user":"ada","budget":"language/evaluation","gpus":1,"tasks":1}');
INSERT INTO "events" VALUES(28,1767607203285,'notice sent',5,'{"attempt":1,"cause":"preempted","for_job":"6_3"}');
INSERT INTO "events" VALUES(29,1767607203461,'attempt ended',5,'{"attempt":1,"outcome":"preempted","status":143}');
INSERT INTO "events" VALUES(30,1767607203461,'job finished',5,'{"state":"preempted"}');
INSERT INTO "events" VALUES(31,1767607203461,'attempt started',7,'{"attempt":1,"nodes":["l4-0"]}');
INSERT INTO "events" VALUES(32,1767607203520,'attempt ended',7,'{"attempt":1,"outcome":"completed","status":0}');
INSERT INTO "events" VALUES(33,1767607203520,'job finished',7,'{"state":"succeeded"}');
INSERT INTO "events" VALUES(34,1767607203576,'job submitted',8,'{"user":"ada","budget":"language/pretraining","gpus":1}');
INSERT INTO "events" VALUES(35,1767607203576,'attempt started',8,'{"attempt":1,"nodes":["l4-0"]}');
INSERT INTO "events" VALUES(36,1767607203815,'node drained',NULL,'{"node":"l4-0","by":"admin","reason":"new cables","force":true}');
INSERT INTO "events" VALUES(37,1767607203815,'notice sent',8,'{"attempt":1,"cause":"drained"}');
INSERT INTO "events" VALUES(38,1767607203954,'attempt ended',8,'{"attempt":1,"outcome":"drained","status":130}');
INSERT INTO "events" VALUES(39,1767607203972,'node resumed',NULL,'{"node":"l4-0","by":"admin"}');
INSERT INTO "events" VALUES(40,1767607203972,'attempt started',8,'{"attempt":2,"nodes":["l4-0"]}');
INSERT INTO "events" VALUES(41,1767607204031,'attempt ended',8,'{"attempt":2,"outcome":"completed","status":0}');
INSERT INTO "events" VALUES(42,1767607204031,'job finished',8,'{"state":"succeeded"}');
INSERT INTO "events" VALUES(43,1767607204315,'budgets changed',NULL,'{"by":"admin","reason":"a wider brief","changes":["move speech to audio"]}');
INSERT INTO "events" VALUES(44,1767607204475,'budgets changed',NULL,'{"by":"admin","reason":"the project is over","changes":["archive audio"]}');
INSERT INTO "events" VALUES(45,1767607204506,'budgets changed',NULL,'{"by":"ada","reason":"a typo","changes":["change language/evaluation: share 30 -> 3; max_gpus none -> 6"]}');
INSERT INTO "events" VALUES(46,1767607204518,'budgets changed',NULL,'{"by":"ada","reason":"undo of version 4","changes":["change language/evaluation: share 3 -> 30; max_gpus 6 -> none"]}');
INSERT INTO "events" VALUES(47,1767607204542,'budgets changed',NULL,'{"by":"admin","reason":"a demo","changes":["grant 1: share 90 for vision from 2026-01-05T10:00:04.542Z until 2026-01-06T10:00:04.542Z"]}');
INSERT INTO "events" VALUES(48,1767607204568,'budgets changed',NULL,'{"by":"admin","reason":"it was called off","changes":["grant 1 is revoked (share 90 for vision)"]}');
INSERT INTO "events" VALUES(49,1767607204582,'share requested',NULL,'{"request":1,"by":"bo","budget":"language/pretraining","share":80.0,"reason":"a deadline"}');
INSERT INTO "events" VALUES(50,1767607204612,'budgets changed',NULL,'{"by":"ada","reason":"request 1 by bo: a deadline","changes":["grant 2: share 80 for language/pretraining from 2026-01-05T10:00:04.612Z until 2026-01-08T10:00:04.612Z"]}');
INSERT INTO "events" VALUES(51,1767607204612,'request approved',NULL,'{"request":1,"by":"ada"}');
INSERT INTO "events" VALUES(52,1767607204647,'share requested',NULL,'{"request":2,"by":"bo","budget":"language/pretraining","share":99.0,"reason":"why not"}');
INSERT INTO "events" VALUES(53,1767607204662,'request declined',NULL,'{"request":2,"by":"ada","reason":"no"}');
INSERT INTO "events" VALUES(54,1767607204673,'share requested',NULL,'{"request":3,"by":"bo","budget":"vision","share":60.0,"reason":"two new people"}');
INSERT INTO "events" VALUES(55,1767607206395,'node sick',NULL,'{"node":"old-0","cause":"check disk exited with status 1"}');
INSERT INTO "events" VALUES(56,1767607206395,'repair draining',NULL,'{"node":"old-0","cause":"check disk exited with status 1"}');
INSERT INTO "events" VALUES(57,1767607206395,'repair repairing',NULL,'{"node":"old-0","cause":"check disk exited with status 1"}');
INSERT INTO "events" VALUES(58,1767607206547,'repair checking',NULL,'{"node":"old-0","cause":"check disk exited with status 1"}');
INSERT INTO "events" VALUES(59,1767607206663,'repair repaired',NULL,'{"node":"old-0","cause":"check disk exited with status 1"}');
INSERT INTO "events" VALUES(60,1767607206695,'node drained',NULL,'{"node":"old-2","by":"admin","reason":"to be sold","force":false}');
INSERT INTO "events" VALUES(61,1767607206724,'maintenance planned',NULL,'{"window":1,"by":"admin","start":"2026-01-25T10:00:06.724Z","end":"2026-01-25T12:00:06.724Z"}');
INSERT INTO "events" VALUES(62,1767607206768,'job submitted',9,'{"user":"ada","budget":"language/pretraining","gpus":1}');
INSERT INTO "events" VALUES(63,1767607206768,'attempt started',9,'{"attempt":1,"nodes":["l4-0"]}');
INSERT INTO "events" VALUES(64,1767607206800,'job submitted',10,'{"user":"ada","budget":"language/pretraining","gpus":1}');
INSERT INTO "events" VALUES(65,1767607206800,'attempt started',10,'{"attempt":1,"nodes":["l4-0"]}');
INSERT INTO "events" VALUES(66,1767607206847,'job cancelled',10,'{"by":"ada"}');
INSERT INTO "events" VALUES(67,1767607206847,'notice sent',10,'{"attempt":1,"cause":"cancelled"}');
INSERT INTO "events" VALUES(68,1767607206871,'job submitted',11,'{"user":"bo","budget":"vision","gpus":0.25}');
INSERT INTO "events" VALUES(69,1767607206871,'attempt started',11,'{"attempt":1,"nodes":["l4-0"]}');
INSERT INTO "events" VALUES(70,1767607206942,'job submitted',12,'{"user":"ada","budget":"language/pretraining","gpus":0}');
INSERT INTO "events" VALUES(71,1767607206942,'attempt started',12,'{"attempt":1,"nodes":["l4-0"]}');
INSERT INTO "events" VALUES(72,1767607207011,'job submitted',13,'{"user":"ada","budget":"language/pretraining","gpus":0.5}');
INSERT INTO "events" VALUES(73,1767607207011,'attempt started',13,'{"attempt":1,"nodes":["l4-0"]}');
INSERT INTO "events" VALUES(74,1767607207056,'job submitted',14,'{"user":"ada","budget":"language/pretraining","gpus":8}');
INSERT INTO "events" VALUES(75,1767607207056,'attempt started',14,'{"attempt":1,"nodes":["h100-0","h100-1"]}');
INSERT INTO "events" VALUES(76,1767607207121,'job submitted',15,'{"user":"bo","budget":"vision","gpus":8}');
INSERT INTO "events" VALUES(77,1767607207121,'nodes reserved',15,'{"nodes":["h100-0","h100-1"]}');
INSERT INTO "events" VALUES(78,1767607207153,'array submitted',16,'{"user":"ada","budget":"language/evaluation","gpus":1,"tasks":3}');
INSERT INTO "events" VALUES(79,1767607207167,'array submitted',20,'{"user":"ada","budget":"language/pretraining","gpus":0,"tasks":3}');
INSERT INTO "events" VALUES(80,1767607207175,'job submitted',24,'{"user":"ada","budget":"language/pretraining","gpus":1}');
INSERT INTO "events" VALUES(81,1767607207190,'job submitted',25,'{"user":"ada","budget":"language/pretraining","gpus":4}');
INSERT INTO "events" VALUES(82,1767607207203,'job submitted',26,'{"user":"ada","budget":"language/pretraining","gpus":1}');
INSERT INTO "events" VALUES(83,1767607207218,'job submitted',27,'{"user":"bo","budget":"language/pretraining","gpus":1}');
INSERT INTO "events" VALUES(84,1767607207227,'job held',27,'{"by":"admin"}');
INSERT INTO "events" VALUES(85,1767607207249,'job submitted',28,'{"user":"ada","budget":"language/pretraining","gpus":1}');
INSERT INTO "events" VALUES(86,1767607207264,'job updated',28,'{"by":"ada","priority":5,"budget":"language/evaluation"}');
INSERT INTO "events" VALUES(87,1767607207287,'job submitted',29,'{"user":"ada","budget":"language/pretraining","gpus":1}');
INSERT INTO "events" VALUES(88,1767607207353,'job submitted',30,'{"user":"ada","budget":"language/pretraining","gpus":1}');
INSERT INTO "events" VALUES(89,1767607207419,'job submitted',31,'{"user":"ada","budget":"language/pretraining","gpus":4}');
INSERT INTO "events" VALUES(90,1767607207456,'job submitted',32,'{"user":"ada","budget":"language/pretraining","gpus":1}');
INSERT INTO "events" VALUES(91,1767607207479,'job cancelled',32,'{"by":"ada"}');
INSERT INTO "events" VALUES(92,1767607207479,'job finished',32,'{"state":"cancelled"}');
INSERT INTO "events" VALUES(93,1767607207523,'partition governed',NULL,'{"partition":"old","by":"admin"}');
INSERT INTO "events" VALUES(94,1767607207523,'job submitted',101,'{"user":"bo","budget":"vision","gpus":1}');
INSERT INTO "events" VALUES(95,1767607207523,'attempt adopted',101,'{"attempt":1,"nodes":["old-2","sold"]}');
INSERT INTO "events" VALUES(96,1767607207523,'job submitted',102,'{"user":"bo","budget":"vision","gpus":1}');
INSERT INTO "events" VALUES(97,1767607207523,'job submitted',103,'{"user":"bo","budget":"vision","gpus":1}');
INSERT INTO "events" VALUES(98,1767607207590,'start declined',103,'{"cause":"The node is reserved."}');
CREATE TABLE grants (
	id BIGINT NOT NULL,
	path TEXT NOT NULL,
	share DOUBLE NOT NULL,
	starts BIGINT NOT NULL,
	ends BIGINT NOT NULL,
	author TEXT NOT NULL,
	reason TEXT NOT NULL,
	state TEXT NOT NULL,
	PRIMARY KEY (id)
);
INSERT INTO "grants" VALUES(1,'vision',90.0,1767607204542,1767607204568,'admin','a demo','revoked');
INSERT INTO "grants" VALUES(2,'language/pretraining',80.0,1767607204612,1767866404612,'ada','request 1 by bo: a deadline','active');
CREATE TABLE jobs (
	id BIGINT NOT NULL,
	idempotency_key TEXT,
	name TEXT NOT NULL,
	command TEXT NOT NULL,
	signal TEXT NOT NULL,
	image TEXT,
	owner TEXT NOT NULL,
	budget TEXT NOT NULL,
	pool TEXT NOT NULL,
	nodes INTEGER NOT NULL,
	gpus INTEGER NOT NULL,
	millicpus BIGINT NOT NULL,
	memory BIGINT NOT NULL,
	min_runtime BIGINT NOT NULL,
	priority INTEGER NOT NULL,
	timeout BIGINT,
	requeue BOOLEAN NOT NULL,
	retries INTEGER NOT NULL,
	grace BIGINT NOT NULL,
	submitted BIGINT NOT NULL,
	queued_at BIGINT NOT NULL,
	state TEXT NOT NULL,
	funded BOOLEAN NOT NULL,
	cancelled BOOLEAN NOT NULL,
	reservation TEXT,
	ended BIGINT,
	pools TEXT,
	array_id BIGINT,
	array_index INTEGER,
	"after" TEXT,
	awaits TEXT,
	letdown TEXT,
	held BOOLEAN DEFAULT 0 NOT NULL,
	gated BOOLEAN DEFAULT 0 NOT NULL,
	delay BIGINT DEFAULT '0' NOT NULL,
	wanted_since BIGINT,
	fraction INTEGER DEFAULT '0' NOT NULL,
	folder TEXT,
	output TEXT,
	held_by TEXT,
	terminal BOOLEAN DEFAULT 0 NOT NULL, saves BIGINT, seen_saving BIGINT, first_job BIGINT, overruns INTEGER DEFAULT '0' NOT NULL, earlier_attempts INTEGER DEFAULT '0' NOT NULL, behind_at BIGINT DEFAULT '0' NOT NULL, used_lane BOOLEAN DEFAULT 0 NOT NULL, within_nodes TEXT, including_nodes TEXT, reference TEXT, reported BOOLEAN DEFAULT 0 NOT NULL, watched BOOLEAN DEFAULT 0 NOT NULL, barred TEXT, refusal TEXT,
	PRIMARY KEY (id),
	CONSTRAINT one_job_per_key UNIQUE (idempotency_key, owner)
);
INSERT INTO "jobs" VALUES(1,'succeeded','succeeded','["sh","-c","echo fairgpu: steps=120; echo fairgpu: saved; sleep 1"]','TERM',NULL,'ada','language/pretraining','h100',2,4,1500,0,3600000,0,NULL,1,0,30000,1767607200974,1767607200974,'succeeded',1,0,NULL,1767607202084,NULL,NULL,NULL,NULL,NULL,NULL,0,0,0,1767607200974,0,NULL,NULL,NULL,0,NULL,NULL,NULL,0,0,0,0,NULL,NULL,NULL,0,0,NULL,NULL);
INSERT INTO "jobs" VALUES(2,'failed','failed','["sh","-c","echo no data; exit 2"]','TERM',NULL,'bo','vision','h100',1,1,0,0,3600000,0,NULL,1,1,30000,1767607202341,1767607202443,'failed',1,0,NULL,1767607202515,NULL,NULL,NULL,NULL,NULL,NULL,0,0,0,1767607202341,0,NULL,NULL,NULL,0,NULL,NULL,NULL,0,0,0,0,NULL,NULL,NULL,0,0,NULL,NULL);
INSERT INTO "jobs" VALUES(3,'timed out','timed out','["sh","-c","sleep 60"]','TERM',NULL,'ada','audio','h100',1,1,0,0,300,0,300,1,0,30000,1767607202591,1767607202591,'failed',1,0,NULL,1767607203059,NULL,NULL,NULL,NULL,NULL,NULL,0,0,0,1767607202591,0,NULL,NULL,NULL,0,NULL,NULL,NULL,0,0,0,0,NULL,NULL,NULL,0,0,NULL,NULL);
INSERT INTO "jobs" VALUES(4,'let down','let down','["sh","-c","true"]','TERM',NULL,'ada','language/pretraining','h100',1,1,0,0,3600000,0,NULL,1,0,30000,1767607203135,1767607203135,'cancelled',1,0,NULL,1767607203135,NULL,NULL,NULL,'["2"]','[["ok",2]]','["2","2","failed"]',0,1,0,NULL,0,NULL,NULL,NULL,0,NULL,NULL,NULL,0,0,0,0,NULL,NULL,NULL,0,0,NULL,NULL);
INSERT INTO "jobs" VALUES(5,'preempted','preempted','["sh","-c","if [ -e step ]; then echo resumed; else echo 1 >step; until [ -e end ]; do sleep 0.1; done; exit 3; fi"]','TERM',NULL,'ada','language/pretraining','l4',1,4,0,0,0,0,NULL,0,0,30000,1767607203217,1767607203217,'preempted',0,0,NULL,1767607203451,NULL,NULL,NULL,NULL,NULL,NULL,0,0,0,NULL,0,NULL,NULL,NULL,0,NULL,NULL,NULL,0,0,0,0,NULL,NULL,NULL,0,0,NULL,NULL);
INSERT INTO "jobs" VALUES(7,'finished array','finished array','["sh","-c","true"]','TERM',NULL,'ada','language/evaluation','l4',1,1,0,0,3600000,0,NULL,1,0,30000,1767607203285,1767607203285,'succeeded',1,0,NULL,1767607203516,NULL,6,3,NULL,NULL,NULL,0,0,0,1767607203285,0,NULL,NULL,NULL,0,NULL,NULL,NULL,0,0,0,0,NULL,NULL,NULL,0,0,NULL,NULL);
INSERT INTO "jobs" VALUES(8,'drained','drained','["sh","-c","if [ -e step ]; then echo resumed; else echo 1 >step; until [ -e end ]; do sleep 0.1; done; exit 3; fi"]','INT',NULL,'ada','language/pretraining','l4',1,1,0,1073741824,3600000,0,NULL,1,0,30000,1767607203576,1767607203954,'succeeded',1,0,NULL,1767607204027,NULL,NULL,NULL,NULL,NULL,NULL,0,0,0,1767607203576,0,NULL,NULL,NULL,0,NULL,NULL,NULL,0,0,1767607203954,0,NULL,NULL,NULL,0,0,NULL,NULL);
INSERT INTO "jobs" VALUES(9,'starting','starting','["sh","-c","true"]','TERM',NULL,'ada','language/pretraining','l4',1,1,0,0,3600000,0,NULL,1,0,30000,1767607206768,1767607206768,'starting',1,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,0,0,1767607206768,0,NULL,NULL,NULL,0,NULL,NULL,NULL,0,0,0,0,NULL,NULL,NULL,0,0,NULL,NULL);
INSERT INTO "jobs" VALUES(10,'stopping','stopping','["sh","-c","trap '''' TERM; if [ -e step ]; then echo resumed; else echo 1 >step; until [ -e end ]; do sleep 0.1; done; exit 3; fi"]','TERM',NULL,'ada','language/pretraining','l4',1,1,0,0,3600000,0,NULL,1,0,600000,1767607206800,1767607206800,'stopping',1,1,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,0,0,1767607206800,0,NULL,NULL,NULL,0,NULL,NULL,NULL,0,0,0,0,NULL,NULL,NULL,0,0,NULL,NULL);
INSERT INTO "jobs" VALUES(11,'fraction','fraction','["sh","-c","if [ -e step ]; then echo resumed; else echo 1 >step; until [ -e end ]; do sleep 0.1; done; exit 3; fi"]','TERM',NULL,'bo','vision','l4',1,0,0,0,3600000,0,NULL,1,0,30000,1767607206871,1767607206871,'running',1,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,0,0,1767607206871,25,NULL,NULL,NULL,0,NULL,NULL,NULL,0,0,0,0,NULL,NULL,NULL,0,0,NULL,NULL);
INSERT INTO "jobs" VALUES(12,'still running','still running','["sh","-c","if [ -e step ]; then echo resumed; else echo 1 >step; until [ -e end ]; do sleep 0.1; done; exit 3; fi"]','TERM',NULL,'ada','language/pretraining','l4',1,0,1000,0,3600000,0,NULL,1,0,30000,1767607206942,1767607206942,'running',1,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,0,0,1767607206942,0,NULL,NULL,NULL,0,NULL,NULL,NULL,0,0,0,0,NULL,NULL,NULL,0,0,NULL,NULL);
INSERT INTO "jobs" VALUES(13,'ends unseen','ends unseen','["sh","-c","if [ -e step ]; then echo resumed; else echo 1 >step; until [ -e end ]; do sleep 0.1; done; exit 3; fi"]','TERM',NULL,'ada','language/pretraining','l4',1,0,0,0,3600000,0,NULL,1,0,30000,1767607207011,1767607207011,'running',1,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,0,0,1767607207011,50,NULL,NULL,NULL,0,NULL,NULL,NULL,0,0,0,0,NULL,NULL,NULL,0,0,NULL,NULL);
INSERT INTO "jobs" VALUES(14,'gang','gang','["sh","-c","if [ -e step ]; then echo resumed; else echo 1 >step; until [ -e end ]; do sleep 0.1; done; exit 3; fi"]','TERM',NULL,'ada','language/pretraining','h100',2,4,0,0,7200000,0,NULL,1,0,30000,1767607207056,1767607207056,'running',1,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,0,0,1767607207056,0,NULL,NULL,NULL,0,NULL,NULL,NULL,0,0,0,0,NULL,NULL,NULL,0,0,NULL,NULL);
INSERT INTO "jobs" VALUES(15,'reserved','reserved','["sh","-c","true"]','TERM',NULL,'bo','vision','h100',2,4,0,0,3600000,0,NULL,1,0,30000,1767607207121,1767607207121,'queued',1,0,'{"nodes":["h100-0","h100-1"],"patient":true,"due":1767621607122,"deadline":1767866407121,"cleared":false,"debug":false}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,0,0,1767607207121,0,NULL,NULL,NULL,0,NULL,NULL,NULL,0,0,0,0,NULL,NULL,NULL,0,0,NULL,NULL);
INSERT INTO "jobs" VALUES(17,'array','array','["sh","-c","test $FAIRGPU_ARRAY_INDEX -lt 3"]','TERM',NULL,'ada','language/evaluation','h100',1,1,0,0,3600000,0,NULL,1,0,30000,1767607207153,1767607207153,'queued',1,0,NULL,NULL,NULL,16,0,NULL,NULL,NULL,0,0,0,1767607207153,0,NULL,NULL,NULL,0,NULL,NULL,NULL,0,0,0,0,NULL,NULL,NULL,0,0,NULL,NULL);
INSERT INTO "jobs" VALUES(18,NULL,'array','[]','TERM',NULL,'ada','language/evaluation','h100',1,1,0,0,3600000,0,NULL,1,0,30000,1767607207153,1767607207153,'queued',1,0,NULL,NULL,NULL,16,1,NULL,NULL,NULL,0,0,0,1767607207153,0,NULL,NULL,NULL,0,NULL,NULL,NULL,0,0,0,0,NULL,NULL,NULL,0,0,NULL,NULL);
INSERT INTO "jobs" VALUES(19,NULL,'array','[]','TERM',NULL,'ada','language/evaluation','h100',1,1,0,0,3600000,0,NULL,1,0,30000,1767607207153,1767607207153,'queued',1,0,NULL,NULL,NULL,16,2,NULL,NULL,NULL,0,1,0,NULL,0,NULL,NULL,NULL,0,NULL,NULL,NULL,0,0,0,0,NULL,NULL,NULL,0,0,NULL,NULL);
INSERT INTO "jobs" VALUES(21,'after each','after each','["sh","-c","true"]','TERM',NULL,'ada','language/pretraining','h100',1,0,1000,0,3600000,0,NULL,1,0,30000,1767607207167,1767607207167,'queued',1,0,NULL,NULL,NULL,20,0,'["each:16"]','[["ok",17]]',NULL,0,1,0,NULL,0,NULL,NULL,NULL,0,NULL,NULL,NULL,0,0,0,0,NULL,NULL,NULL,0,0,NULL,NULL);
INSERT INTO "jobs" VALUES(22,NULL,'after each','[]','TERM',NULL,'ada','language/pretraining','h100',1,0,1000,0,3600000,0,NULL,1,0,30000,1767607207167,1767607207167,'queued',1,0,NULL,NULL,NULL,20,1,'["each:16"]','[["ok",18]]',NULL,0,1,0,NULL,0,NULL,NULL,NULL,0,NULL,NULL,NULL,0,0,0,0,NULL,NULL,NULL,0,0,NULL,NULL);
INSERT INTO "jobs" VALUES(23,NULL,'after each','[]','TERM',NULL,'ada','language/pretraining','h100',1,0,1000,0,3600000,0,NULL,1,0,30000,1767607207167,1767607207167,'queued',1,0,NULL,NULL,NULL,20,2,'["each:16"]','[["ok",19]]',NULL,0,1,0,NULL,0,NULL,NULL,NULL,0,NULL,NULL,NULL,0,0,0,0,NULL,NULL,NULL,0,0,NULL,NULL);
INSERT INTO "jobs" VALUES(24,'after any','after any','["sh","-c","true"]','TERM',NULL,'ada','language/pretraining','h100',1,1,0,0,0,0,NULL,1,0,30000,1767607207175,1767607207175,'queued',0,0,NULL,NULL,NULL,NULL,NULL,'["any:14"]','[["any",14]]',NULL,0,1,0,NULL,0,NULL,NULL,NULL,0,NULL,NULL,NULL,0,0,0,0,NULL,NULL,NULL,0,0,NULL,NULL);
INSERT INTO "jobs" VALUES(25,'two pools','two pools','["sh","-c","test \"$RATE\" = 0.1"]','TERM',NULL,'ada','language/pretraining','h100',1,4,0,0,3600000,0,NULL,1,0,30000,1767607207190,1767607207190,'queued',1,0,NULL,NULL,'["h100","l4"]',NULL,NULL,NULL,NULL,NULL,0,0,0,1767607207190,0,NULL,NULL,NULL,0,3600000,NULL,NULL,0,0,0,0,NULL,NULL,NULL,0,0,NULL,NULL);
INSERT INTO "jobs" VALUES(26,'held','held','["sh","-c","true"]','TERM',NULL,'ada','language/pretraining','h100',1,1,0,0,3600000,0,NULL,1,0,30000,1767607207203,1767607207203,'queued',1,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,1,1,0,NULL,0,NULL,NULL,NULL,1,0,NULL,NULL,0,0,0,0,NULL,NULL,NULL,0,0,NULL,NULL);
INSERT INTO "jobs" VALUES(27,'held by an administrator','held by an administrator','["sh","-c","true"]','TERM',NULL,'bo','language/pretraining','h100',1,1,0,0,3600000,0,NULL,1,0,30000,1767607207218,1767607207218,'queued',1,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,1,1,0,NULL,0,NULL,NULL,'admin',0,NULL,NULL,NULL,0,0,0,0,NULL,NULL,NULL,0,0,NULL,NULL);
INSERT INTO "jobs" VALUES(28,'updated','updated','["sh","-c","true"]','TERM',NULL,'ada','language/evaluation','h100',1,1,0,0,3600000,5,NULL,1,0,30000,1767607207249,1767607207249,'queued',1,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,0,0,1767607207264,0,NULL,NULL,NULL,0,NULL,NULL,NULL,0,0,0,0,NULL,NULL,NULL,0,0,NULL,NULL);
INSERT INTO "jobs" VALUES(29,'script','script','["train.sh"]','TERM',NULL,'ada','language/pretraining','h100',1,1,0,0,3600000,0,NULL,1,0,30000,1767607207287,1767607207287,'queued',1,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,0,0,1767607207287,0,NULL,'%j.out',NULL,0,NULL,NULL,NULL,0,0,0,0,NULL,NULL,NULL,0,0,NULL,NULL);
INSERT INTO "jobs" VALUES(30,'snapshot','snapshot','["sh","-c","cat note.txt"]','TERM',NULL,'ada','language/pretraining','h100',1,1,0,0,3600000,0,NULL,1,0,30000,1767607207353,1767607207353,'queued',1,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,0,0,1767607207353,0,'"/var/lib/fairgpu/work/%j/files"',NULL,NULL,0,NULL,NULL,NULL,0,0,0,0,NULL,NULL,NULL,0,0,NULL,NULL);
INSERT INTO "jobs" VALUES(31,NULL,'resubmitted','["sh","-c","if [ -e step ]; then echo resumed; else echo 1 >step; until [ -e end ]; do sleep 0.1; done; exit 3; fi"]','TERM',NULL,'ada','language/pretraining','h100',1,4,0,0,60000,0,NULL,0,0,30000,1767607207419,1767607207419,'queued',1,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,0,0,1767607207419,0,NULL,NULL,NULL,0,0,NULL,5,0,1,0,0,NULL,NULL,NULL,0,0,NULL,NULL);
INSERT INTO "jobs" VALUES(32,'announced','announced','["sh","-c","true"]','TERM',NULL,'ada','language/pretraining','h100',1,1,0,0,3600000,0,NULL,1,0,30000,1767607207456,1767607207456,'cancelled',1,1,NULL,1767607207479,NULL,NULL,NULL,NULL,NULL,NULL,1,1,0,NULL,0,NULL,NULL,NULL,0,NULL,NULL,NULL,0,0,0,0,NULL,NULL,NULL,0,0,NULL,NULL);
INSERT INTO "jobs" VALUES(101,NULL,'watched','[]','TERM',NULL,'bo','vision','old',1,1,0,0,3600000,0,NULL,1,0,30000,1767607137511,1767607207523,'running',1,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,0,0,1767607137511,0,NULL,NULL,NULL,0,NULL,NULL,NULL,0,0,0,0,NULL,NULL,'"101"',1,1,NULL,NULL);
INSERT INTO "jobs" VALUES(102,NULL,'barred','[]','TERM',NULL,'bo','vision','old',1,1,0,0,3600000,0,NULL,1,0,30000,1767607207511,1767607207523,'queued',1,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,1,0,NULL,0,NULL,NULL,NULL,0,NULL,NULL,NULL,0,0,0,0,NULL,NULL,'"102"',1,0,'"it waits for job 101"',NULL);
INSERT INTO "jobs" VALUES(103,NULL,'declined','[]','TERM',NULL,'bo','vision','old',1,1,0,0,3600000,0,NULL,1,0,30000,1767607207511,1767607207523,'queued',1,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,1,1,0,NULL,0,NULL,NULL,NULL,0,NULL,NULL,NULL,0,0,0,0,'eJzLz0nRjTbQMYoFAA7mArM=','eJzLz0nRNQAABZYBnQ==','"103"',1,0,NULL,'["The node is reserved.",2000,null]');
INSERT INTO "jobs" VALUES(10000000001,NULL,'adopted task','[]','TERM',NULL,'bo','vision','old',1,1,0,0,3600000,0,NULL,1,0,30000,1767599907511,1767607207523,'succeeded',1,0,NULL,1767603607511,NULL,100,3,NULL,NULL,NULL,0,0,0,1767599907511,0,NULL,NULL,NULL,0,NULL,NULL,NULL,0,0,0,0,NULL,NULL,'"100_3"',1,1,NULL,NULL);
CREATE TABLE messages (
	id BIGINT NOT NULL,
	event TEXT NOT NULL,
	text TEXT NOT NULL,
	fields TEXT NOT NULL,
	url TEXT,
	PRIMARY KEY (id)
);
INSERT INTO "messages" VALUES(1,'job ended','"Job 32 (announced) was cancelled."','{"job":32,"name":"announced","user":"ada","budget":"language/pretraining","state":"cancelled","exit_code":null,"reason":"cancelled","mrkdwn":false}','http://127.0.0.1:1/');
CREATE TABLE node_states (
	id INTEGER NOT NULL,
	at BIGINT NOT NULL,
	name TEXT NOT NULL,
	pool TEXT NOT NULL,
	gpu_uuids TEXT NOT NULL,
	millicpus BIGINT NOT NULL,
	memory BIGINT NOT NULL,
	state TEXT,
	drain TEXT,
	fault TEXT,
	PRIMARY KEY (id)
);
INSERT INTO "node_states" VALUES(-6,1767599907511,'h100-0','h100','["GPU-h100-0-0","GPU-h100-0-1","GPU-h100-0-2","GPU-h100-0-3"]',16000,68719476736,'ready',NULL,NULL);
INSERT INTO "node_states" VALUES(-5,1767599907511,'h100-1','h100','["GPU-h100-1-0","GPU-h100-1-1","GPU-h100-1-2","GPU-h100-1-3"]',16000,68719476736,'ready',NULL,NULL);
INSERT INTO "node_states" VALUES(-4,1767599907511,'l4-0','l4','["GPU-l4-0-0","GPU-l4-0-1","GPU-l4-0-2","GPU-l4-0-3"]',16000,68719476736,'ready',NULL,NULL);
INSERT INTO "node_states" VALUES(-3,1767599907511,'old-0','old','["GPU-old-0-0"]',16000,68719476736,'ready',NULL,NULL);
INSERT INTO "node_states" VALUES(-2,1767599907511,'old-1','old','["GPU-old-1-0"]',16000,68719476736,'ready',NULL,NULL);
INSERT INTO "node_states" VALUES(-1,1767599907511,'old-2','old','["GPU-old-2-0"]',16000,68719476736,'ready',NULL,NULL);
INSERT INTO "node_states" VALUES(1,1767607200135,'h100-0','h100','["GPU-h100-0-0","GPU-h100-0-1","GPU-h100-0-2","GPU-h100-0-3"]',16000,68719476736,'ready',NULL,NULL);
INSERT INTO "node_states" VALUES(2,1767607200135,'h100-1','h100','["GPU-h100-1-0","GPU-h100-1-1","GPU-h100-1-2","GPU-h100-1-3"]',16000,68719476736,'ready',NULL,NULL);
INSERT INTO "node_states" VALUES(3,1767607200135,'l4-0','l4','["GPU-l4-0-0","GPU-l4-0-1","GPU-l4-0-2","GPU-l4-0-3"]',16000,68719476736,'ready',NULL,NULL);
INSERT INTO "node_states" VALUES(4,1767607200135,'old-0','old','["GPU-old-0-0"]',16000,68719476736,'ready',NULL,NULL);
INSERT INTO "node_states" VALUES(5,1767607200135,'old-1','old','["GPU-old-1-0"]',16000,68719476736,'ready',NULL,NULL);
INSERT INTO "node_states" VALUES(6,1767607200135,'old-2','old','["GPU-old-2-0"]',16000,68719476736,'ready',NULL,NULL);
INSERT INTO "node_states" VALUES(7,1767607200458,'old-1','old','["GPU-old-1-0"]',16000,68719476736,'draining',NULL,NULL);
INSERT INTO "node_states" VALUES(8,1767607203815,'l4-0','l4','["GPU-l4-0-0","GPU-l4-0-1","GPU-l4-0-2","GPU-l4-0-3"]',16000,68719476736,'ready','new cables',NULL);
INSERT INTO "node_states" VALUES(9,1767607203815,'l4-0','l4','["GPU-l4-0-0","GPU-l4-0-1","GPU-l4-0-2","GPU-l4-0-3"]',16000,68719476736,'draining','new cables',NULL);
INSERT INTO "node_states" VALUES(10,1767607203972,'l4-0','l4','["GPU-l4-0-0","GPU-l4-0-1","GPU-l4-0-2","GPU-l4-0-3"]',16000,68719476736,'draining',NULL,NULL);
INSERT INTO "node_states" VALUES(11,1767607203972,'l4-0','l4','["GPU-l4-0-0","GPU-l4-0-1","GPU-l4-0-2","GPU-l4-0-3"]',16000,68719476736,'ready',NULL,NULL);
INSERT INTO "node_states" VALUES(12,1767607206395,'old-0','old','["GPU-old-0-0"]',16000,68719476736,'draining',NULL,NULL);
INSERT INTO "node_states" VALUES(13,1767607206663,'old-0','old','["GPU-old-0-0"]',16000,68719476736,'ready',NULL,NULL);
INSERT INTO "node_states" VALUES(14,1767607206695,'old-2','old','["GPU-old-2-0"]',16000,68719476736,'ready','to be sold',NULL);
INSERT INTO "node_states" VALUES(15,1767607206695,'old-2','old','["GPU-old-2-0"]',16000,68719476736,'draining','to be sold',NULL);
CREATE TABLE outside_use (
	id INTEGER NOT NULL,
	node TEXT NOT NULL,
	namespace TEXT NOT NULL,
	gpus INTEGER NOT NULL,
	started BIGINT NOT NULL,
	ended BIGINT,
	PRIMARY KEY (id)
);
INSERT INTO "outside_use" VALUES(1,'old-1','web',1,1767607207523,1767607207590);
CREATE TABLE past_contexts (
	id BIGINT NOT NULL,
	context TEXT NOT NULL,
	PRIMARY KEY (id),
	FOREIGN KEY(id) REFERENCES jobs (id)
);
INSERT INTO "past_contexts" VALUES(2,'{"cwd":null,"secrets":[],"volume_paths":[],"snapshot":null,"script":null,"slurm":null,"indices":null,"env":{}}');
INSERT INTO "past_contexts" VALUES(3,'{"cwd":null,"secrets":[],"volume_paths":[],"snapshot":null,"script":null,"slurm":null,"indices":null,"env":{}}');
INSERT INTO "past_contexts" VALUES(4,'{"cwd":null,"secrets":[],"volume_paths":[],"snapshot":null,"script":null,"slurm":null,"indices":null,"env":{}}');
INSERT INTO "past_contexts" VALUES(5,'{"cwd":null,"secrets":[],"volume_paths":[],"snapshot":null,"script":null,"slurm":null,"indices":null,"env":{}}');
INSERT INTO "past_contexts" VALUES(32,'{"cwd":null,"secrets":[],"volume_paths":[],"snapshot":null,"script":null,"slurm":null,"indices":null,"env":{}}');
CREATE TABLE past_demand (
	job BIGINT NOT NULL,
	number INTEGER NOT NULL,
	pool TEXT NOT NULL,
	budget TEXT NOT NULL,
	started BIGINT NOT NULL,
	ended BIGINT NOT NULL, centigpus BIGINT DEFAULT '0' NOT NULL,
	PRIMARY KEY (job, number),
	FOREIGN KEY(job) REFERENCES jobs (id)
);
INSERT INTO "past_demand" VALUES(27,1,'h100','language/pretraining',1767607207218,1767607207227,100);
INSERT INTO "past_demand" VALUES(28,1,'h100','language/pretraining',1767607207249,1767607207264,100);
INSERT INTO "past_demand" VALUES(103,1,'old','vision',1767607207511,1767607207590,100);
CREATE TABLE repairs (
	id BIGINT NOT NULL,
	node TEXT NOT NULL,
	pool TEXT NOT NULL,
	gpus INTEGER NOT NULL,
	source TEXT NOT NULL,
	cause TEXT NOT NULL,
	fatal BOOLEAN NOT NULL,
	found BIGINT NOT NULL,
	step TEXT NOT NULL,
	drained BIGINT,
	emptied BIGINT,
	tries INTEGER NOT NULL,
	deadline BIGINT,
	runner TEXT,
	problem TEXT,
	needed_person BOOLEAN NOT NULL,
	told BOOLEAN NOT NULL,
	ended BIGINT,
	PRIMARY KEY (id)
);
INSERT INTO "repairs" VALUES(1,'old-1','old',1,'check','check disk exited with status 1',0,1767607200458,'escalated',1767607200458,1767607200458,1,NULL,'h100-0:/var/lib/fairgpu/repairs','the repair command exited with status 1',1,1,NULL);
INSERT INTO "repairs" VALUES(2,'old-0','old',1,'check','check disk exited with status 1',0,1767607206395,'repaired',1767607206395,1767607206395,1,NULL,'h100-0:/var/lib/fairgpu/repairs',NULL,0,0,1767607206663);
CREATE TABLE server (
	installation TEXT NOT NULL,
	epoch BIGINT NOT NULL,
	commits BIGINT NOT NULL,
	job_ids_above BIGINT NOT NULL,
	time BIGINT NOT NULL,
	boot_id TEXT NOT NULL,
	boot_time BIGINT NOT NULL,
	site TEXT, accounts TEXT, history_until BIGINT, governed TEXT,
	PRIMARY KEY (installation)
);
INSERT INTO "server" VALUES('e5f469d0',1,81,0,1767607207615,'00000000-0000-0000-0000-000000000000',1767607200000,'["local 6886603689ca341c MACHINE-ID","the state folder /var/lib/fairgpu on h100-0"]','[{"path":"vision","share":1,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false}]',1767607207511,'["old"]');
CREATE TABLE share_requests (
	id BIGINT NOT NULL,
	path TEXT NOT NULL,
	share DOUBLE NOT NULL,
	duration BIGINT,
	author TEXT NOT NULL,
	reason TEXT NOT NULL,
	made BIGINT NOT NULL,
	state TEXT NOT NULL,
	decided BIGINT,
	decided_by TEXT,
	answer TEXT,
	PRIMARY KEY (id)
);
INSERT INTO "share_requests" VALUES(1,'language/pretraining',80.0,259200000,'bo','a deadline',1767607204582,'approved',1767607204612,'ada',NULL);
INSERT INTO "share_requests" VALUES(2,'language/pretraining',99.0,NULL,'bo','why not',1767607204647,'declined',1767607204662,'ada','no');
INSERT INTO "share_requests" VALUES(3,'vision',60.0,NULL,'bo','two new people',1767607204673,'pending',NULL,NULL,NULL);
CREATE TABLE surcharges (
	id INTEGER NOT NULL,
	pool TEXT NOT NULL,
	budget TEXT NOT NULL,
	owner TEXT NOT NULL,
	funded BOOLEAN NOT NULL,
	started BIGINT NOT NULL,
	ended BIGINT NOT NULL,
	centigpus BIGINT NOT NULL,
	kind TEXT NOT NULL,
	PRIMARY KEY (id)
);
INSERT INTO "surcharges" VALUES(1,'old','audio','ada',1,1767607199000,1767607200000,100,'blocked');
INSERT INTO "surcharges" VALUES(2,'l4','language/pretraining','ada',0,1767607203409,1767607203451,400,'blocked');
CREATE TABLE tokens (
	id BIGINT NOT NULL,
	digest TEXT NOT NULL,
	owner TEXT NOT NULL,
	name TEXT NOT NULL,
	created BIGINT NOT NULL,
	expires BIGINT NOT NULL,
	PRIMARY KEY (id),
	UNIQUE (digest)
);
INSERT INTO "tokens" VALUES(1,'7ec9fd2f07ffa528dbee2c901335e855ab636d978227eaa7f88fda45dca96d86','ada','laptop',1767607200919,1775383200919);
INSERT INTO "tokens" VALUES(2,'a85ba5a40383c97f515643a030745be3d45a7b746463a80eceffd19f53322244','bo','laptop',1767607200947,1775383200947);
CREATE TABLE windows (
	id BIGINT NOT NULL,
	nodes TEXT NOT NULL,
	starts BIGINT NOT NULL,
	ends BIGINT NOT NULL,
	reason TEXT NOT NULL,
	author TEXT NOT NULL,
	PRIMARY KEY (id)
);
INSERT INTO "windows" VALUES(1,'["h100-1"]',1769335206724,1769342406724,'firmware','admin');
CREATE INDEX jobs_by_end ON jobs (ended);
CREATE UNIQUE INDEX one_live_attempt ON attempts (job) WHERE ended IS NULL;
CREATE INDEX activity_by_age ON attempt_activity (saved);
CREATE INDEX jobs_by_first ON jobs (first_job) WHERE first_job IS NOT NULL;
CREATE INDEX jobs_by_submission ON jobs (submitted, id);
CREATE INDEX jobs_by_array ON jobs (array_id) WHERE array_id IS NOT NULL;
CREATE INDEX jobs_by_reference ON jobs (reference) WHERE reference IS NOT NULL;
CREATE INDEX attempts_by_displacer ON attempts (displaced_by) WHERE displaced_by IS NOT NULL;
CREATE INDEX surcharges_by_end ON surcharges (ended);
CREATE INDEX outside_use_by_end ON outside_use (ended, node);
COMMIT;
