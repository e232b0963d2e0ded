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
INSERT INTO "arrays" VALUES(6,'3',1,NULL,'{"succeeded":1}',1767607203483);
INSERT INTO "arrays" VALUES(16,'0-2',3,2,'{}',NULL);
INSERT INTO "arrays" VALUES(20,'0-2',3,NULL,'{}',NULL);
INSERT INTO "arrays" VALUES(100,'3',1,NULL,'{"succeeded":1}',1767603608240);
CREATE TABLE attempt_activity (
	job BIGINT NOT NULL,
	number INTEGER NOT NULL,
	saved BIGINT NOT NULL,
	sums TEXT NOT NULL,
	idleness TEXT NOT NULL,
	PRIMARY KEY (job, number)
);
INSERT INTO "attempt_activity" VALUES(1,1,1767607202111,'{"work:steps":[120.0,8888.0]}','{"idle_for":0,"idle_seen":0,"told":false,"stopped":false}');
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
INSERT INTO "attempts" VALUES(1,1,'{"h100-0":[0,1,2,3],"h100-1":[0,1,2,3]}','["GPU-h100-0-0","GPU-h100-0-1","GPU-h100-0-2","GPU-h100-0-3","GPU-h100-1-0","GPU-h100-1-1","GPU-h100-1-2","GPU-h100-1-3"]',1767607201000,3600000,0,1767607201099,NULL,NULL,NULL,NULL,0,1767607202111,'completed',0,NULL,NULL,'h100','language/pretraining',NULL,NULL,NULL,0,1767607201123,16205636,0,0,9846784);
INSERT INTO "attempts" VALUES(2,1,'{"h100-0":[0]}','["GPU-h100-0-0"]',1767607202243,3600000,0,1767607202322,NULL,NULL,NULL,NULL,0,1767607202351,'failed',2,NULL,NULL,'h100','vision',NULL,NULL,NULL,0,NULL,NULL,0,0,10432512);
INSERT INTO "attempts" VALUES(2,2,'{"h100-1":[0]}','["GPU-h100-1-0"]',1767607202390,3600000,0,1767607202473,NULL,NULL,NULL,NULL,0,1767607202511,'failed',2,NULL,NULL,'h100','vision',NULL,NULL,NULL,0,NULL,NULL,0,0,10432512);
INSERT INTO "attempts" VALUES(3,1,'{"h100-0":[0]}','["GPU-h100-0-0"]',1767607202581,300,0,1767607202625,NULL,1767607202925,'timeout',NULL,0,1767607203044,'timeout',143,NULL,NULL,'h100','audio',NULL,NULL,NULL,0,NULL,NULL,0,0,10432512);
INSERT INTO "attempts" VALUES(5,1,'{"l4-0":[0,1,2,3]}','["GPU-l4-0-0","GPU-l4-0-1","GPU-l4-0-2","GPU-l4-0-3"]',1767607203184,0,0,1767607203218,NULL,1767607203245,'preempted',7,0,1767607203397,'preempted',143,NULL,NULL,'l4','language/pretraining','6_3',NULL,NULL,0,NULL,NULL,27,0,10416128);
INSERT INTO "attempts" VALUES(7,1,'{"l4-0":[0]}','["GPU-l4-0-0"]',1767607203412,3600000,0,1767607203451,NULL,NULL,NULL,NULL,0,1767607203483,'completed',0,NULL,NULL,'l4','language/evaluation',NULL,NULL,NULL,0,NULL,NULL,0,0,10420224);
INSERT INTO "attempts" VALUES(8,1,'{"l4-0":[0]}','["GPU-l4-0-0"]',1767607203596,3600000,0,1767607203627,NULL,1767607203761,'drained',NULL,1,1767607203888,'drained',130,NULL,NULL,'l4','language/pretraining',NULL,NULL,NULL,0,NULL,NULL,134,0,10420224);
INSERT INTO "attempts" VALUES(8,2,'{"l4-0":[0]}','["GPU-l4-0-0"]',1767607203935,3600000,0,1767607204000,NULL,NULL,NULL,NULL,0,1767607204024,'completed',0,NULL,NULL,'l4','language/pretraining',NULL,NULL,NULL,0,NULL,NULL,0,0,10436608);
INSERT INTO "attempts" VALUES(9,1,'{"l4-0":[0]}','["GPU-l4-0-0"]',1767607207048,3600000,0,NULL,NULL,NULL,NULL,NULL,0,NULL,'running',NULL,NULL,NULL,'l4','language/pretraining',NULL,NULL,NULL,0,NULL,NULL,0,0,NULL);
INSERT INTO "attempts" VALUES(10,1,'{"l4-0":[1]}','["GPU-l4-0-1"]',1767607207096,3600000,0,1767607207162,NULL,1767607207195,'cancelled',NULL,0,NULL,'running',NULL,NULL,NULL,'l4','language/pretraining',NULL,NULL,NULL,0,NULL,NULL,0,0,NULL);
INSERT INTO "attempts" VALUES(11,1,'{"l4-0":[2]}','["GPU-l4-0-2"]',1767607207252,3600000,0,1767607207315,NULL,NULL,NULL,NULL,0,NULL,'running',NULL,NULL,NULL,'l4','vision',NULL,NULL,NULL,0,NULL,NULL,0,0,NULL);
INSERT INTO "attempts" VALUES(12,1,'{"l4-0":[]}','[]',1767607207363,3600000,0,1767607207410,NULL,NULL,NULL,NULL,0,NULL,'running',NULL,NULL,NULL,'l4','language/pretraining',NULL,NULL,NULL,0,NULL,NULL,0,0,NULL);
INSERT INTO "attempts" VALUES(13,1,'{"l4-0":[2]}','["GPU-l4-0-2"]',1767607207459,3600000,0,1767607207514,NULL,NULL,NULL,NULL,0,NULL,'running',NULL,NULL,NULL,'l4','language/pretraining',NULL,NULL,NULL,0,NULL,NULL,0,0,NULL);
INSERT INTO "attempts" VALUES(14,1,'{"h100-0":[0,1,2,3],"h100-1":[0,1,2,3]}','["GPU-h100-0-0","GPU-h100-0-1","GPU-h100-0-2","GPU-h100-0-3","GPU-h100-1-0","GPU-h100-1-1","GPU-h100-1-2","GPU-h100-1-3"]',1767607207549,7200000,0,1767607207608,NULL,NULL,NULL,NULL,0,NULL,'running',NULL,NULL,NULL,'h100','language/pretraining',NULL,NULL,NULL,0,NULL,NULL,0,0,NULL);
INSERT INTO "attempts" VALUES(101,1,'{"old-2":[0],"sold":[0,1]}','["GPU-old-2-0"]',1767607148240,3600000,0,1767607148240,NULL,NULL,NULL,NULL,0,NULL,'running',NULL,NULL,'["0"]','old','vision',NULL,300,'{"old-2":[4000,1073741824,0],"sold":[2000,0,0]}',1767607208240,NULL,NULL,0,0,NULL);
INSERT INTO "attempts" VALUES(10000000001,1,'{"old-2":[0],"sold":[0,1]}','["GPU-old-2-0"]',1767600008240,3600000,0,1767600008240,NULL,NULL,NULL,NULL,0,1767603608240,'completed',0,NULL,'["0"]','old','vision',NULL,300,'{"old-2":[4000,1073741824,0],"sold":[2000,0,0]}',1767607208240,NULL,NULL,0,0,NULL);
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
INSERT INTO "budget_activity" VALUES(1767607200000,'h100','language/pretraining','work:steps',1767607201000,1767607202111,120.0,8888.0);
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
INSERT INTO "budget_changes" VALUES(1,1767607200165,'fairgpu','the configuration file','["remove default","add language with share 50; pool_shares h100=70; managers ada","add language/pretraining with share 70; purpose ''Next base model''; members ada, bo","add language/evaluation with share 30; max_gpu_hours 500","add vision with share 50; min_gpus 1","add speech with share 5"]','["default","language","language/pretraining","language/evaluation","vision","speech"]','[["default",{"path":"default","share":1,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},null],["language",null,{"path":"language","share":50.0,"pool_shares":{"h100":70.0},"purpose":"","members":[],"managers":["ada"],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false}],["language/pretraining",null,{"path":"language/pretraining","share":70.0,"pool_shares":{},"purpose":"Next base model","members":["ada","bo"],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false}],["language/evaluation",null,{"path":"language/evaluation","share":30.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":500.0,"archived":false}],["vision",null,{"path":"vision","share":50.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":1,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false}],["speech",null,{"path":"speech","share":5.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false}]]',NULL,NULL,NULL,'[{"path":"language","share":50.0,"pool_shares":{"h100":70.0},"purpose":"","members":[],"managers":["ada"],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"language/pretraining","share":70.0,"pool_shares":{},"purpose":"Next base model","members":["ada","bo"],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"language/evaluation","share":30.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":500.0,"archived":false},{"path":"vision","share":50.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":1,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"speech","share":5.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false}]');
INSERT INTO "budget_changes" VALUES(2,1767607204427,'admin','a wider brief','["move speech to audio"]','["speech","audio"]','[]','["speech","audio"]',NULL,NULL,'[{"path":"language","share":50.0,"pool_shares":{"h100":70.0},"purpose":"","members":[],"managers":["ada"],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"language/pretraining","share":70.0,"pool_shares":{},"purpose":"Next base model","members":["ada","bo"],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"language/evaluation","share":30.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":500.0,"archived":false},{"path":"vision","share":50.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":1,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"audio","share":5.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false}]');
INSERT INTO "budget_changes" VALUES(3,1767607204549,'admin','the project is over','["archive audio"]','["audio"]','[["audio",{"path":"audio","share":5.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"audio","share":5.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":true}]]',NULL,NULL,NULL,'[{"path":"language","share":50.0,"pool_shares":{"h100":70.0},"purpose":"","members":[],"managers":["ada"],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"language/pretraining","share":70.0,"pool_shares":{},"purpose":"Next base model","members":["ada","bo"],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"language/evaluation","share":30.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":500.0,"archived":false},{"path":"vision","share":50.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":1,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"audio","share":5.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":true}]');
INSERT INTO "budget_changes" VALUES(4,1767607204591,'ada','a typo','["change language/evaluation: share 30 -> 3; max_gpus none -> 6"]','["language/evaluation"]','[["language/evaluation",{"path":"language/evaluation","share":30.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":500.0,"archived":false},{"path":"language/evaluation","share":3.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":6,"preempt_after":0,"max_gpu_hours":500.0,"archived":false}]]',NULL,NULL,NULL,'[{"path":"language","share":50.0,"pool_shares":{"h100":70.0},"purpose":"","members":[],"managers":["ada"],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"language/pretraining","share":70.0,"pool_shares":{},"purpose":"Next base model","members":["ada","bo"],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"language/evaluation","share":3.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":6,"preempt_after":0,"max_gpu_hours":500.0,"archived":false},{"path":"vision","share":50.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":1,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"audio","share":5.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":true}]');
INSERT INTO "budget_changes" VALUES(5,1767607204621,'ada','undo of version 4','["change language/evaluation: share 3 -> 30; max_gpus 6 -> none"]','["language/evaluation"]','[["language/evaluation",{"path":"language/evaluation","share":3.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":6,"preempt_after":0,"max_gpu_hours":500.0,"archived":false},{"path":"language/evaluation","share":30.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":500.0,"archived":false}]]',NULL,NULL,4,'[{"path":"language","share":50.0,"pool_shares":{"h100":70.0},"purpose":"","members":[],"managers":["ada"],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"language/pretraining","share":70.0,"pool_shares":{},"purpose":"Next base model","members":["ada","bo"],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"language/evaluation","share":30.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":500.0,"archived":false},{"path":"vision","share":50.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":1,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"audio","share":5.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":true}]');
INSERT INTO "budget_changes" VALUES(6,1767607204656,'admin','a demo','["grant 1: share 90 for vision from 2026-01-05T10:00:04.656Z until 2026-01-06T10:00:04.656Z"]','["vision"]','[]',NULL,1,NULL,'[{"path":"language","share":50.0,"pool_shares":{"h100":70.0},"purpose":"","members":[],"managers":["ada"],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"language/pretraining","share":70.0,"pool_shares":{},"purpose":"Next base model","members":["ada","bo"],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"language/evaluation","share":30.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":500.0,"archived":false},{"path":"vision","share":50.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":1,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"audio","share":5.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":true}]');
INSERT INTO "budget_changes" VALUES(7,1767607204696,'admin','it was called off','["grant 1 is revoked (share 90 for vision)"]','["vision"]','[]',NULL,NULL,NULL,'[{"path":"language","share":50.0,"pool_shares":{"h100":70.0},"purpose":"","members":[],"managers":["ada"],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"language/pretraining","share":70.0,"pool_shares":{},"purpose":"Next base model","members":["ada","bo"],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"language/evaluation","share":30.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":500.0,"archived":false},{"path":"vision","share":50.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":1,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"audio","share":5.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":true}]');
INSERT INTO "budget_changes" VALUES(8,1767607204752,'ada','request 1 by bo: a deadline','["grant 2: share 80 for language/pretraining from 2026-01-05T10:00:04.752Z until 2026-01-08T10:00:04.752Z"]','["language/pretraining"]','[]',NULL,2,NULL,'[{"path":"language","share":50.0,"pool_shares":{"h100":70.0},"purpose":"","members":[],"managers":["ada"],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"language/pretraining","share":70.0,"pool_shares":{},"purpose":"Next base model","members":["ada","bo"],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"language/evaluation","share":30.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":500.0,"archived":false},{"path":"vision","share":50.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":1,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"audio","share":5.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":true}]');
CREATE TABLE budget_replies (
	"key" TEXT NOT NULL,
	reply TEXT NOT NULL,
	PRIMARY KEY ("key")
);
INSERT INTO "budget_replies" VALUES('89b0cd67c9696df111d3c72d265f8a1ae3adfb0e739758682c498b02c11f490b','{"changes":["move speech to audio"],"claims":[],"warnings":[],"applied":true,"version":2,"grant":null}');
INSERT INTO "budget_replies" VALUES('658ddd4d7c3a869227c877ec3ac6a6cf009c56ccaffe5abcbcb9a0a7190ccdef','{"changes":["archive audio"],"claims":["language 56% -> 58.3% in pool h100","language 47.6% -> 50% in pool l4","language 47.6% -> 50% in pool old","language/pretraining 39.2% -> 40.8% in pool h100","language/pretraining 33.3% -> 35% in pool l4","language/pretraining 33.3% -> 35% in pool old","language/evaluation 16.8% -> 17.5% in pool h100","language/evaluation 14.3% -> 15% in pool l4","language/evaluation 14.3% -> 15% in pool old","vision 40% -> 41.7% in pool h100","vision 47.6% -> 50% in pool l4","vision 47.6% -> 50% in pool old","audio 4% -> 0% in pool h100","audio 4.76% -> 0% in pool l4","audio 4.76% -> 0% in pool old"],"warnings":[],"applied":true,"version":3,"grant":null}');
INSERT INTO "budget_replies" VALUES('2e6db310cefcc5bffe6cd4c21c8ca8e21012a2c8e0f4d9d09ad2b1d98311113a','{"changes":["change language/evaluation: share 30 -> 3; max_gpus none -> 6"],"claims":["language/pretraining 40.8% -> 55.9% in pool h100","language/pretraining 35% -> 47.9% in pool l4","language/pretraining 35% -> 47.9% in pool old","language/evaluation 17.5% -> 2.4% in pool h100","language/evaluation 15% -> 2.05% in pool l4","language/evaluation 15% -> 2.05% in pool old"],"warnings":[],"applied":true,"version":4,"grant":null}');
INSERT INTO "budget_replies" VALUES('a72d53de0d2b4fb561b27b688f24eaa03a7d7386d0864ce9558b6ee3b97439da','{"changes":["change language/evaluation: share 3 -> 30; max_gpus 6 -> none"],"claims":["language/pretraining 55.9% -> 40.8% in pool h100","language/pretraining 47.9% -> 35% in pool l4","language/pretraining 47.9% -> 35% in pool old","language/evaluation 2.4% -> 17.5% in pool h100","language/evaluation 2.05% -> 15% in pool l4","language/evaluation 2.05% -> 15% in pool old"],"warnings":[],"applied":true,"version":5,"grant":null}');
INSERT INTO "budget_replies" VALUES('e50a163b7a649e415f3c59fdef2cc9de9573678cbce203f2f398b0740b1dd4c5','{"changes":["grant 1: share 90 for vision from 2026-01-05T10:00:04.656Z until 2026-01-06T10:00:04.656Z"],"claims":["language 58.3% -> 43.8% in pool h100","language 50% -> 35.7% in pool l4","language 50% -> 35.7% in pool old","language/pretraining 40.8% -> 30.6% in pool h100","language/pretraining 35% -> 25% in pool l4","language/pretraining 35% -> 25% in pool old","language/evaluation 17.5% -> 13.1% in pool h100","language/evaluation 15% -> 10.7% in pool l4","language/evaluation 15% -> 10.7% in pool old","vision 41.7% -> 56.2% in pool h100","vision 50% -> 64.3% in pool l4","vision 50% -> 64.3% in pool old"],"warnings":[],"applied":true,"version":6,"grant":{"id":1,"path":"vision","share":90.0,"claim":0.6,"start":"2026-01-05T10:00:04.656Z","end":"2026-01-06T10:00:04.656Z","state":"active","in_force":true,"user":"admin","reason":"a demo"}}');
INSERT INTO "budget_replies" VALUES('36d213bb23a73aa5ecd0a2435350e1b939e8478578fc7c253a8b63bc7f47c3cb','{"changes":["grant 1 is revoked (share 90 for vision)"],"claims":["language 43.8% -> 58.3% in pool h100","language 35.7% -> 50% in pool l4","language 35.7% -> 50% in pool old","language/pretraining 30.6% -> 40.8% in pool h100","language/pretraining 25% -> 35% in pool l4","language/pretraining 25% -> 35% in pool old","language/evaluation 13.1% -> 17.5% in pool h100","language/evaluation 10.7% -> 15% in pool l4","language/evaluation 10.7% -> 15% in pool old","vision 56.2% -> 41.7% in pool h100","vision 64.3% -> 50% in pool l4","vision 64.3% -> 50% in pool old"],"warnings":[],"applied":true,"version":7,"grant":{"id":1,"path":"vision","share":90.0,"claim":null,"start":"2026-01-05T10:00:04.656Z","end":"2026-01-05T10:00:04.696Z","state":"revoked","in_force":false,"user":"admin","reason":"a demo"}}');
INSERT INTO "budget_replies" VALUES('2ba35c3fe5ece3dc02787201b19605b108b8cf83fa284b75207bd503b72f3cba','{"id":1,"path":"language/pretraining","share":80.0,"claim":0.39595959595959596,"duration":259200.0,"user":"bo","reason":"a deadline","created":"2026-01-05T10:00:04.725Z","state":"pending","decided":null,"decided_by":null,"answer":null}');
INSERT INTO "budget_replies" VALUES('5a71f0b5f00fa665da60213882a60bd5b3449a1bb8870e94316d94043ec3c0e5','{"changes":["grant 2: share 80 for language/pretraining from 2026-01-05T10:00:04.752Z until 2026-01-08T10:00:04.752Z"],"claims":["language/pretraining 40.8% -> 42.4% in pool h100","language/pretraining 35% -> 36.4% in pool l4","language/pretraining 35% -> 36.4% in pool old","language/evaluation 17.5% -> 15.9% in pool h100","language/evaluation 15% -> 13.6% in pool l4","language/evaluation 15% -> 13.6% in pool old"],"warnings":[],"applied":true,"version":8,"grant":{"id":2,"path":"language/pretraining","share":80.0,"claim":0.39595959595959596,"start":"2026-01-05T10:00:04.752Z","end":"2026-01-08T10:00:04.752Z","state":"active","in_force":true,"user":"ada","reason":"request 1 by bo: a deadline"}}');
INSERT INTO "budget_replies" VALUES('6189d335bc9cad7f11f4003573fcdbf9e2718a87836434d2b609e6fdd37b9e99','{"id":2,"path":"language/pretraining","share":99.0,"claim":0.4178294573643411,"duration":null,"user":"bo","reason":"why not","created":"2026-01-05T10:00:04.769Z","state":"pending","decided":null,"decided_by":null,"answer":null}');
INSERT INTO "budget_replies" VALUES('0ec573c0147b0764216efe07da55bdf7deee607e4344bacfe19e23a7cbe0585f','{"id":2,"path":"language/pretraining","share":99.0,"claim":null,"duration":null,"user":"bo","reason":"why not","created":"2026-01-05T10:00:04.769Z","state":"declined","decided":"2026-01-05T10:00:04.796Z","decided_by":"ada","answer":"no"}');
INSERT INTO "budget_replies" VALUES('ca257efd0b3ba3de4e76f2e701f8192be9624d5da5b9ca795e7d94f1cb39bc91','{"id":3,"path":"language/pretraining","share":60.0,"claim":0.362962962962963,"duration":null,"user":"bo","reason":"two new people","created":"2026-01-05T10:00:04.819Z","state":"pending","decided":null,"decided_by":null,"answer":null}');
CREATE TABLE budget_trees (
	version INTEGER NOT NULL,
	at BIGINT NOT NULL,
	author TEXT NOT NULL,
	reason TEXT NOT NULL,
	budgets TEXT NOT NULL,
	moved TEXT,
	PRIMARY KEY (version)
);
INSERT INTO "budget_trees" VALUES(1,1767599908000,'fairgpu','the configuration file','[{"path":"language","share":50.0,"pool_shares":{"h100":70.0},"purpose":"","members":[],"managers":["ada"],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"language/pretraining","share":70.0,"pool_shares":{},"purpose":"Next base model","members":["ada","bo"],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"language/evaluation","share":30.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":500.0,"archived":false},{"path":"vision","share":50.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":1,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"speech","share":5.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false}]',NULL);
INSERT INTO "budget_trees" VALUES(2,1767607204427,'admin','a wider brief','[{"path":"language","share":50.0,"pool_shares":{"h100":70.0},"purpose":"","members":[],"managers":["ada"],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"language/pretraining","share":70.0,"pool_shares":{},"purpose":"Next base model","members":["ada","bo"],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"language/evaluation","share":30.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":500.0,"archived":false},{"path":"vision","share":50.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":1,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"audio","share":5.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false}]','["speech","audio"]');
INSERT INTO "budget_trees" VALUES(3,1767607204549,'admin','the project is over','[{"path":"language","share":50.0,"pool_shares":{"h100":70.0},"purpose":"","members":[],"managers":["ada"],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"language/pretraining","share":70.0,"pool_shares":{},"purpose":"Next base model","members":["ada","bo"],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"language/evaluation","share":30.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":500.0,"archived":false},{"path":"vision","share":50.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":1,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"audio","share":5.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":true}]',NULL);
INSERT INTO "budget_trees" VALUES(4,1767607204591,'ada','a typo','[{"path":"language","share":50.0,"pool_shares":{"h100":70.0},"purpose":"","members":[],"managers":["ada"],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"language/pretraining","share":70.0,"pool_shares":{},"purpose":"Next base model","members":["ada","bo"],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"language/evaluation","share":3.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":6,"preempt_after":0,"max_gpu_hours":500.0,"archived":false},{"path":"vision","share":50.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":1,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"audio","share":5.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":true}]',NULL);
INSERT INTO "budget_trees" VALUES(5,1767607204621,'ada','undo of version 4','[{"path":"language","share":50.0,"pool_shares":{"h100":70.0},"purpose":"","members":[],"managers":["ada"],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"language/pretraining","share":70.0,"pool_shares":{},"purpose":"Next base model","members":["ada","bo"],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"language/evaluation","share":30.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":500.0,"archived":false},{"path":"vision","share":50.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":1,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"audio","share":5.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":true}]',NULL);
INSERT INTO "budget_trees" VALUES(6,1767607204656,'admin','a demo','[{"path":"language","share":50.0,"pool_shares":{"h100":70.0},"purpose":"","members":[],"managers":["ada"],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"language/pretraining","share":70.0,"pool_shares":{},"purpose":"Next base model","members":["ada","bo"],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"language/evaluation","share":30.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":500.0,"archived":false},{"path":"vision","share":90.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":1,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"audio","share":5.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":true}]',NULL);
INSERT INTO "budget_trees" VALUES(7,1767607204696,'admin','it was called off','[{"path":"language","share":50.0,"pool_shares":{"h100":70.0},"purpose":"","members":[],"managers":["ada"],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"language/pretraining","share":70.0,"pool_shares":{},"purpose":"Next base model","members":["ada","bo"],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"language/evaluation","share":30.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":500.0,"archived":false},{"path":"vision","share":50.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":1,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"audio","share":5.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":true}]',NULL);
INSERT INTO "budget_trees" VALUES(8,1767607204752,'ada','request 1 by bo: a deadline','[{"path":"language","share":50.0,"pool_shares":{"h100":70.0},"purpose":"","members":[],"managers":["ada"],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"language/pretraining","share":80.0,"pool_shares":{},"purpose":"Next base model","members":["ada","bo"],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"language/evaluation","share":30.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":500.0,"archived":false},{"path":"vision","share":50.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":1,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false},{"path":"audio","share":5.0,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":true}]',NULL);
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
INSERT INTO "events" VALUES(1,1767607200165,'budgets changed',NULL,'{"by":"fairgpu","reason":"the configuration file","changes":["remove default","add language with share 50; pool_shares h100=70; managers ada","add language/pretraining with share 70; purpose ''Next base model''; members ada, bo","add language/evaluation with share 30; max_gpu_hours 500","add vision with share 50; min_gpus 1","add speech with share 5"]}');
INSERT INTO "events" VALUES(2,1767607200619,'node sick',NULL,'{"node":"old-1","cause":"check disk exited with status 1"}');
INSERT INTO "events" VALUES(3,1767607200619,'repair draining',NULL,'{"node":"old-1","cause":"check disk exited with status 1"}');
INSERT INTO "events" VALUES(4,1767607200619,'repair repairing',NULL,'{"node":"old-1","cause":"check disk exited with status 1"}');
INSERT INTO "events" VALUES(5,1767607200895,'repair escalated',NULL,'{"node":"old-1","cause":"check disk exited with status 1","problem":"the repair command exited with status 1"}');
INSERT INTO "events" VALUES(6,1767607200919,'token created',NULL,'{"token":1,"user":"ada","by":"admin"}');
INSERT INTO "events" VALUES(7,1767607200948,'token created',NULL,'{"token":2,"user":"bo","by":"admin"}');
INSERT INTO "events" VALUES(8,1767607201000,'job submitted',1,'{"user":"ada","budget":"language/pretraining","gpus":8}');
INSERT INTO "events" VALUES(9,1767607201000,'attempt started',1,'{"attempt":1,"nodes":["h100-0","h100-1"]}');
INSERT INTO "events" VALUES(10,1767607202134,'attempt ended',1,'{"attempt":1,"outcome":"completed","status":0}');
INSERT INTO "events" VALUES(11,1767607202134,'job finished',1,'{"state":"succeeded"}');
INSERT INTO "events" VALUES(12,1767607202243,'job submitted',2,'{"user":"bo","budget":"vision","gpus":1}');
INSERT INTO "events" VALUES(13,1767607202243,'attempt started',2,'{"attempt":1,"nodes":["h100-0"]}');
INSERT INTO "events" VALUES(14,1767607202390,'attempt ended',2,'{"attempt":1,"outcome":"failed","status":2}');
INSERT INTO "events" VALUES(15,1767607202390,'attempt started',2,'{"attempt":2,"nodes":["h100-1"]}');
INSERT INTO "events" VALUES(16,1767607202521,'attempt ended',2,'{"attempt":2,"outcome":"failed","status":2}');
INSERT INTO "events" VALUES(17,1767607202521,'job finished',2,'{"state":"failed"}');
INSERT INTO "events" VALUES(18,1767607202581,'job submitted',3,'{"user":"ada","budget":"speech","gpus":1}');
INSERT INTO "events" VALUES(19,1767607202581,'attempt started',3,'{"attempt":1,"nodes":["h100-0"]}');
INSERT INTO "events" VALUES(20,1767607202925,'notice sent',3,'{"attempt":1,"cause":"timeout"}');
INSERT INTO "events" VALUES(21,1767607203063,'attempt ended',3,'{"attempt":1,"outcome":"timeout","status":143}');
INSERT INTO "events" VALUES(22,1767607203063,'job finished',3,'{"state":"failed"}');
INSERT INTO "events" VALUES(23,1767607203116,'job submitted',4,'{"user":"ada","budget":"language/pretraining","gpus":1}');
INSERT INTO "events" VALUES(24,1767607203116,'job finished',4,'{"state":"cancelled"}');
INSERT INTO "events" VALUES(25,1767607203184,'job submitted',5,'{"user":"ada","budget":"language/pretraining","gpus":4}');
INSERT INTO "events" VALUES(26,1767607203184,'attempt started',5,'{"attempt":1,"nodes":["l4-0"]}');
INSERT INTO "events" VALUES(27,1767607203245,'array submitted',6,'{"user":"ada","budget":"language/evaluation","gpus":1,"tasks":1}');
INSERT INTO "events" VALUES(28,1767607203245,'notice sent',5,'{"attempt":1,"cause":"preempted","for_job":"6_3"}');
INSERT INTO "events" VALUES(29,1767607203412,'attempt ended',5,'{"attempt":1,"outcome":"preempted","status":143}');
INSERT INTO "events" VALUES(30,1767607203412,'job finished',5,'{"state":"preempted"}');
INSERT INTO "events" VALUES(31,1767607203412,'attempt started',7,'{"attempt":1,"nodes":["l4-0"]}');
INSERT INTO "events" VALUES(32,1767607203500,'attempt ended',7,'{"attempt":1,"outcome":"completed","status":0}');
INSERT INTO "events" VALUES(33,1767607203500,'job finished',7,'{"state":"succeeded"}');
INSERT INTO "events" VALUES(34,1767607203596,'job submitted',8,'{"user":"ada","budget":"language/pretraining","gpus":1}');
INSERT INTO "events" VALUES(35,1767607203596,'attempt started',8,'{"attempt":1,"nodes":["l4-0"]}');
INSERT INTO "events" VALUES(36,1767607203761,'node drained',NULL,'{"node":"l4-0","by":"admin","reason":"new cables","force":true}');
INSERT INTO "events" VALUES(37,1767607203761,'notice sent',8,'{"attempt":1,"cause":"drained"}');
INSERT INTO "events" VALUES(38,1767607203911,'attempt ended',8,'{"attempt":1,"outcome":"drained","status":130}');
INSERT INTO "events" VALUES(39,1767607203935,'node resumed',NULL,'{"node":"l4-0","by":"admin"}');
INSERT INTO "events" VALUES(40,1767607203935,'attempt started',8,'{"attempt":2,"nodes":["l4-0"]}');
INSERT INTO "events" VALUES(41,1767607204047,'attempt ended',8,'{"attempt":2,"outcome":"completed","status":0}');
INSERT INTO "events" VALUES(42,1767607204047,'job finished',8,'{"state":"succeeded"}');
INSERT INTO "events" VALUES(43,1767607204427,'budgets changed',NULL,'{"by":"admin","reason":"a wider brief","changes":["move speech to audio"]}');
INSERT INTO "events" VALUES(44,1767607204549,'budgets changed',NULL,'{"by":"admin","reason":"the project is over","changes":["archive audio"]}');
INSERT INTO "events" VALUES(45,1767607204591,'budgets changed',NULL,'{"by":"ada","reason":"a typo","changes":["change language/evaluation: share 30 -> 3; max_gpus none -> 6"]}');
INSERT INTO "events" VALUES(46,1767607204621,'budgets changed',NULL,'{"by":"ada","reason":"undo of version 4","changes":["change language/evaluation: share 3 -> 30; max_gpus 6 -> none"]}');
INSERT INTO "events" VALUES(47,1767607204656,'budgets changed',NULL,'{"by":"admin","reason":"a demo","changes":["grant 1: share 90 for vision from 2026-01-05T10:00:04.656Z until 2026-01-06T10:00:04.656Z"]}');
INSERT INTO "events" VALUES(48,1767607204696,'budgets changed',NULL,'{"by":"admin","reason":"it was called off","changes":["grant 1 is revoked (share 90 for vision)"]}');
INSERT INTO "events" VALUES(49,1767607204725,'share requested',NULL,'{"request":1,"by":"bo","budget":"language/pretraining","share":80.0,"reason":"a deadline"}');
INSERT INTO "events" VALUES(50,1767607204752,'budgets changed',NULL,'{"by":"ada","reason":"request 1 by bo: a deadline","changes":["grant 2: share 80 for language/pretraining from 2026-01-05T10:00:04.752Z until 2026-01-08T10:00:04.752Z"]}');
INSERT INTO "events" VALUES(51,1767607204752,'request approved',NULL,'{"request":1,"by":"ada"}');
INSERT INTO "events" VALUES(52,1767607204769,'share requested',NULL,'{"request":2,"by":"bo","budget":"language/pretraining","share":99.0,"reason":"why not"}');
INSERT INTO "events" VALUES(53,1767607204796,'request declined',NULL,'{"request":2,"by":"ada","reason":"no"}');
INSERT INTO "events" VALUES(54,1767607204819,'share requested',NULL,'{"request":3,"by":"bo","budget":"language/pretraining","share":60.0,"reason":"two new people"}');
INSERT INTO "events" VALUES(55,1767607206539,'node sick',NULL,'{"node":"old-0","cause":"check disk exited with status 1"}');
INSERT INTO "events" VALUES(56,1767607206539,'repair draining',NULL,'{"node":"old-0","cause":"check disk exited with status 1"}');
INSERT INTO "events" VALUES(57,1767607206539,'repair repairing',NULL,'{"node":"old-0","cause":"check disk exited with status 1"}');
INSERT INTO "events" VALUES(58,1767607206724,'repair checking',NULL,'{"node":"old-0","cause":"check disk exited with status 1"}');
INSERT INTO "events" VALUES(59,1767607206937,'repair repaired',NULL,'{"node":"old-0","cause":"check disk exited with status 1"}');
INSERT INTO "events" VALUES(60,1767607206966,'node drained',NULL,'{"node":"old-2","by":"admin","reason":"to be sold","force":false}');
INSERT INTO "events" VALUES(61,1767607207007,'maintenance planned',NULL,'{"window":1,"by":"admin","start":"2026-01-25T10:00:07.007Z","end":"2026-01-25T12:00:07.007Z"}');
INSERT INTO "events" VALUES(62,1767607207048,'job submitted',9,'{"user":"ada","budget":"language/pretraining","gpus":1}');
INSERT INTO "events" VALUES(63,1767607207048,'attempt started',9,'{"attempt":1,"nodes":["l4-0"]}');
INSERT INTO "events" VALUES(64,1767607207096,'job submitted',10,'{"user":"ada","budget":"language/pretraining","gpus":1}');
INSERT INTO "events" VALUES(65,1767607207096,'attempt started',10,'{"attempt":1,"nodes":["l4-0"]}');
INSERT INTO "events" VALUES(66,1767607207195,'job cancelled',10,'{"by":"ada"}');
INSERT INTO "events" VALUES(67,1767607207195,'notice sent',10,'{"attempt":1,"cause":"cancelled"}');
INSERT INTO "events" VALUES(68,1767607207252,'job submitted',11,'{"user":"bo","budget":"vision","gpus":0.25}');
INSERT INTO "events" VALUES(69,1767607207252,'attempt started',11,'{"attempt":1,"nodes":["l4-0"]}');
INSERT INTO "events" VALUES(70,1767607207363,'job submitted',12,'{"user":"ada","budget":"language/pretraining","gpus":0}');
INSERT INTO "events" VALUES(71,1767607207363,'attempt started',12,'{"attempt":1,"nodes":["l4-0"]}');
INSERT INTO "events" VALUES(72,1767607207459,'job submitted',13,'{"user":"ada","budget":"language/pretraining","gpus":0.5}');
INSERT INTO "events" VALUES(73,1767607207459,'attempt started',13,'{"attempt":1,"nodes":["l4-0"]}');
INSERT INTO "events" VALUES(74,1767607207549,'job submitted',14,'{"user":"ada","budget":"language/pretraining","gpus":8}');
INSERT INTO "events" VALUES(75,1767607207549,'attempt started',14,'{"attempt":1,"nodes":["h100-0","h100-1"]}');
INSERT INTO "events" VALUES(76,1767607207636,'job submitted',15,'{"user":"bo","budget":"vision","gpus":8}');
INSERT INTO "events" VALUES(77,1767607207636,'nodes reserved',15,'{"nodes":["h100-0","h100-1"]}');
INSERT INTO "events" VALUES(78,1767607207683,'array submitted',16,'{"user":"ada","budget":"language/evaluation","gpus":1,"tasks":3}');
INSERT INTO "events" VALUES(79,1767607207708,'array submitted',20,'{"user":"ada","budget":"language/pretraining","gpus":0,"tasks":3}');
INSERT INTO "events" VALUES(80,1767607207736,'job submitted',24,'{"user":"ada","budget":"language/pretraining","gpus":1}');
INSERT INTO "events" VALUES(81,1767607207773,'job submitted',25,'{"user":"ada","budget":"language/pretraining","gpus":4}');
INSERT INTO "events" VALUES(82,1767607207803,'job submitted',26,'{"user":"ada","budget":"language/pretraining","gpus":1}');
INSERT INTO "events" VALUES(83,1767607207827,'job submitted',27,'{"user":"bo","budget":"language/pretraining","gpus":1}');
INSERT INTO "events" VALUES(84,1767607207843,'job held',27,'{"by":"admin"}');
INSERT INTO "events" VALUES(85,1767607207843,'owner overruled',NULL,'{"by":"admin","action":"job held","user":"bo","jobs":["27"]}');
INSERT INTO "events" VALUES(86,1767607207890,'job submitted',28,'{"user":"ada","budget":"language/pretraining","gpus":1}');
INSERT INTO "events" VALUES(87,1767607207908,'job updated',28,'{"by":"ada","priority":5,"budget":"language/evaluation"}');
INSERT INTO "events" VALUES(88,1767607207955,'job submitted',29,'{"user":"ada","budget":"language/pretraining","gpus":1}');
INSERT INTO "events" VALUES(89,1767607208073,'job submitted',30,'{"user":"ada","budget":"language/pretraining","gpus":1}');
INSERT INTO "events" VALUES(90,1767607208163,'job submitted',31,'{"user":"ada","budget":"language/pretraining","gpus":4}');
INSERT INTO "events" VALUES(91,1767607208188,'job submitted',32,'{"user":"ada","budget":"language/pretraining","gpus":1}');
INSERT INTO "events" VALUES(92,1767607208199,'job cancelled',32,'{"by":"ada"}');
INSERT INTO "events" VALUES(93,1767607208199,'job finished',32,'{"state":"cancelled"}');
INSERT INTO "events" VALUES(94,1767607208240,'partition governed',NULL,'{"partition":"old","by":"admin"}');
INSERT INTO "events" VALUES(95,1767607208240,'job submitted',101,'{"user":"bo","budget":"vision","gpus":1}');
INSERT INTO "events" VALUES(96,1767607208240,'attempt adopted',101,'{"attempt":1,"nodes":["old-2","sold"]}');
INSERT INTO "events" VALUES(97,1767607208240,'job submitted',102,'{"user":"bo","budget":"vision","gpus":1}');
INSERT INTO "events" VALUES(98,1767607208240,'job submitted',103,'{"user":"bo","budget":"vision","gpus":1}');
INSERT INTO "events" VALUES(99,1767607208299,'start declined',103,'{"cause":"The node is reserved."}');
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
INSERT INTO "grants" VALUES(1,'vision',90.0,1767607204656,1767607204696,'admin','a demo','revoked');
INSERT INTO "grants" VALUES(2,'language/pretraining',80.0,1767607204752,1767866404752,'ada','request 1 by bo: a deadline','active');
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
	terminal BOOLEAN DEFAULT 0 NOT NULL, saves BIGINT, seen_saving BIGINT, first_job BIGINT, overruns INTEGER DEFAULT '0' NOT NULL, earlier_attempts INTEGER DEFAULT '0' NOT NULL, behind_at BIGINT DEFAULT '0' NOT NULL, used_lane BOOLEAN DEFAULT 0 NOT NULL, within_nodes TEXT, including_nodes TEXT, reference TEXT, reported BOOLEAN DEFAULT 0 NOT NULL, watched BOOLEAN DEFAULT 0 NOT NULL, barred TEXT, refusal TEXT, caseless_name TEXT DEFAULT '' NOT NULL,
	PRIMARY KEY (id),
	CONSTRAINT one_job_per_key UNIQUE (idempotency_key, owner)
);
INSERT INTO "jobs" VALUES(1,'succeeded','succeeded','["sh","-c","echo fairgpu: steps=120; echo fairgpu: saved; sleep 1"]','TERM',NULL,'ada','language/pretraining','h100',2,4,1500,0,3600000,0,NULL,1,0,30000,1767607201000,1767607201000,'succeeded',1,0,NULL,1767607202111,NULL,NULL,NULL,NULL,NULL,NULL,0,0,0,1767607201000,0,NULL,NULL,NULL,0,NULL,NULL,NULL,0,0,0,0,NULL,NULL,NULL,0,0,NULL,NULL,'succeeded');
INSERT INTO "jobs" VALUES(2,'failed','failed','["sh","-c","echo no data; exit 2"]','TERM',NULL,'bo','vision','h100',1,1,0,0,3600000,0,NULL,1,1,30000,1767607202243,1767607202390,'failed',1,0,NULL,1767607202511,NULL,NULL,NULL,NULL,NULL,NULL,0,0,0,1767607202243,0,NULL,NULL,NULL,0,NULL,NULL,NULL,0,0,0,0,NULL,NULL,NULL,0,0,NULL,NULL,'failed');
INSERT INTO "jobs" VALUES(3,'timed out','timed out','["sh","-c","sleep 60"]','TERM',NULL,'ada','audio','h100',1,1,0,0,300,0,300,1,0,30000,1767607202581,1767607202581,'failed',1,0,NULL,1767607203044,NULL,NULL,NULL,NULL,NULL,NULL,0,0,0,1767607202581,0,NULL,NULL,NULL,0,NULL,NULL,NULL,0,0,0,0,NULL,NULL,NULL,0,0,NULL,NULL,'timed out');
INSERT INTO "jobs" VALUES(4,'let down','let down','["sh","-c","true"]','TERM',NULL,'ada','language/pretraining','h100',1,1,0,0,3600000,0,NULL,1,0,30000,1767607203116,1767607203116,'cancelled',1,0,NULL,1767607203116,NULL,NULL,NULL,'["2"]','[["ok",2]]','["2","2","failed"]',0,1,0,NULL,0,NULL,NULL,NULL,0,NULL,NULL,NULL,0,0,0,0,NULL,NULL,NULL,0,0,NULL,NULL,'let down');
INSERT INTO "jobs" VALUES(5,'preempted','preempted','["sh","-c","if [ -e step ]; then echo resumed; else echo 1 >step; until [ -e end ]; do sleep 0.1; done; exit 3; fi"]','TERM',NULL,'ada','language/pretraining','l4',1,4,0,0,0,0,NULL,0,0,30000,1767607203184,1767607203184,'preempted',0,0,NULL,1767607203397,NULL,NULL,NULL,NULL,NULL,NULL,0,0,0,NULL,0,NULL,NULL,NULL,0,NULL,NULL,NULL,0,0,0,0,NULL,NULL,NULL,0,0,NULL,NULL,'preempted');
INSERT INTO "jobs" VALUES(7,'finished array','finished array','["sh","-c","true"]','TERM',NULL,'ada','language/evaluation','l4',1,1,0,0,3600000,0,NULL,1,0,30000,1767607203245,1767607203245,'succeeded',1,0,NULL,1767607203483,NULL,6,3,NULL,NULL,NULL,0,0,0,1767607203245,0,NULL,NULL,NULL,0,NULL,NULL,NULL,0,0,0,0,NULL,NULL,NULL,0,0,NULL,NULL,'finished array');
INSERT INTO "jobs" VALUES(8,'drained','drained','["sh","-c","if [ -e step ]; then echo resumed; else echo 1 >step; until [ -e end ]; do sleep 0.1; done; exit 3; fi"]','INT',NULL,'ada','language/pretraining','l4',1,1,0,1073741824,3600000,0,NULL,1,0,30000,1767607203596,1767607203911,'succeeded',1,0,NULL,1767607204024,NULL,NULL,NULL,NULL,NULL,NULL,0,0,0,1767607203596,0,NULL,NULL,NULL,0,NULL,NULL,NULL,0,0,1767607203911,0,NULL,NULL,NULL,0,0,NULL,NULL,'drained');
INSERT INTO "jobs" VALUES(9,'starting','starting','["sh","-c","true"]','TERM',NULL,'ada','language/pretraining','l4',1,1,0,0,3600000,0,NULL,1,0,30000,1767607207048,1767607207048,'starting',1,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,0,0,1767607207048,0,NULL,NULL,NULL,0,NULL,NULL,NULL,0,0,0,0,NULL,NULL,NULL,0,0,NULL,NULL,'starting');
INSERT INTO "jobs" VALUES(10,'stopping','stopping','["sh","-c","trap '''' TERM; if [ -e step ]; then echo resumed; else echo 1 >step; until [ -e end ]; do sleep 0.1; done; exit 3; fi"]','TERM',NULL,'ada','language/pretraining','l4',1,1,0,0,3600000,0,NULL,1,0,600000,1767607207096,1767607207096,'stopping',1,1,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,0,0,1767607207096,0,NULL,NULL,NULL,0,NULL,NULL,NULL,0,0,0,0,NULL,NULL,NULL,0,0,NULL,NULL,'stopping');
INSERT INTO "jobs" VALUES(11,'fraction','fraction','["sh","-c","if [ -e step ]; then echo resumed; else echo 1 >step; until [ -e end ]; do sleep 0.1; done; exit 3; fi"]','TERM',NULL,'bo','vision','l4',1,0,0,0,3600000,0,NULL,1,0,30000,1767607207252,1767607207252,'running',1,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,0,0,1767607207252,25,NULL,NULL,NULL,0,NULL,NULL,NULL,0,0,0,0,NULL,NULL,NULL,0,0,NULL,NULL,'fraction');
INSERT INTO "jobs" VALUES(12,'still running','still running','["sh","-c","if [ -e step ]; then echo resumed; else echo 1 >step; until [ -e end ]; do sleep 0.1; done; exit 3; fi"]','TERM',NULL,'ada','language/pretraining','l4',1,0,1000,0,3600000,0,NULL,1,0,30000,1767607207363,1767607207363,'running',1,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,0,0,1767607207363,0,NULL,NULL,NULL,0,NULL,NULL,NULL,0,0,0,0,NULL,NULL,NULL,0,0,NULL,NULL,'still running');
INSERT INTO "jobs" VALUES(13,'ends unseen','ends unseen','["sh","-c","if [ -e step ]; then echo resumed; else echo 1 >step; until [ -e end ]; do sleep 0.1; done; exit 3; fi"]','TERM',NULL,'ada','language/pretraining','l4',1,0,0,0,3600000,0,NULL,1,0,30000,1767607207459,1767607207459,'running',1,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,0,0,1767607207459,50,NULL,NULL,NULL,0,NULL,NULL,NULL,0,0,0,0,NULL,NULL,NULL,0,0,NULL,NULL,'ends unseen');
INSERT INTO "jobs" VALUES(14,'gang','gang','["sh","-c","if [ -e step ]; then echo resumed; else echo 1 >step; until [ -e end ]; do sleep 0.1; done; exit 3; fi"]','TERM',NULL,'ada','language/pretraining','h100',2,4,0,0,7200000,0,NULL,1,0,30000,1767607207549,1767607207549,'running',1,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,0,0,1767607207549,0,NULL,NULL,NULL,0,NULL,NULL,NULL,0,0,0,0,NULL,NULL,NULL,0,0,NULL,NULL,'gang');
INSERT INTO "jobs" VALUES(15,'reserved','reserved','["sh","-c","true"]','TERM',NULL,'bo','vision','h100',2,4,0,0,3600000,0,NULL,1,0,30000,1767607207636,1767607207636,'queued',1,0,'{"nodes":["h100-0","h100-1"],"patient":true,"due":1767621607637,"deadline":1767866407636,"cleared":false,"debug":false}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,0,0,1767607207636,0,NULL,NULL,NULL,0,NULL,NULL,NULL,0,0,0,0,NULL,NULL,NULL,0,0,NULL,NULL,'reserved');
INSERT INTO "jobs" VALUES(17,'array','array','["sh","-c","test $FAIRGPU_ARRAY_INDEX -lt 3"]','TERM',NULL,'ada','language/evaluation','h100',1,1,0,0,3600000,0,NULL,1,0,30000,1767607207683,1767607207683,'queued',1,0,NULL,NULL,NULL,16,0,NULL,NULL,NULL,0,0,0,1767607207683,0,NULL,NULL,NULL,0,NULL,NULL,NULL,0,0,0,0,NULL,NULL,NULL,0,0,NULL,NULL,'array');
INSERT INTO "jobs" VALUES(18,NULL,'array','[]','TERM',NULL,'ada','language/evaluation','h100',1,1,0,0,3600000,0,NULL,1,0,30000,1767607207683,1767607207683,'queued',1,0,NULL,NULL,NULL,16,1,NULL,NULL,NULL,0,0,0,1767607207683,0,NULL,NULL,NULL,0,NULL,NULL,NULL,0,0,0,0,NULL,NULL,NULL,0,0,NULL,NULL,'array');
INSERT INTO "jobs" VALUES(19,NULL,'array','[]','TERM',NULL,'ada','language/evaluation','h100',1,1,0,0,3600000,0,NULL,1,0,30000,1767607207683,1767607207683,'queued',1,0,NULL,NULL,NULL,16,2,NULL,NULL,NULL,0,1,0,NULL,0,NULL,NULL,NULL,0,NULL,NULL,NULL,0,0,0,0,NULL,NULL,NULL,0,0,NULL,NULL,'array');
INSERT INTO "jobs" VALUES(21,'after each','after each','["sh","-c","true"]','TERM',NULL,'ada','language/pretraining','h100',1,0,1000,0,3600000,0,NULL,1,0,30000,1767607207708,1767607207708,'queued',1,0,NULL,NULL,NULL,20,0,'["each:16"]','[["ok",17]]',NULL,0,1,0,NULL,0,NULL,NULL,NULL,0,NULL,NULL,NULL,0,0,0,0,NULL,NULL,NULL,0,0,NULL,NULL,'after each');
INSERT INTO "jobs" VALUES(22,NULL,'after each','[]','TERM',NULL,'ada','language/pretraining','h100',1,0,1000,0,3600000,0,NULL,1,0,30000,1767607207708,1767607207708,'queued',1,0,NULL,NULL,NULL,20,1,'["each:16"]','[["ok",18]]',NULL,0,1,0,NULL,0,NULL,NULL,NULL,0,NULL,NULL,NULL,0,0,0,0,NULL,NULL,NULL,0,0,NULL,NULL,'after each');
INSERT INTO "jobs" VALUES(23,NULL,'after each','[]','TERM',NULL,'ada','language/pretraining','h100',1,0,1000,0,3600000,0,NULL,1,0,30000,1767607207708,1767607207708,'queued',1,0,NULL,NULL,NULL,20,2,'["each:16"]','[["ok",19]]',NULL,0,1,0,NULL,0,NULL,NULL,NULL,0,NULL,NULL,NULL,0,0,0,0,NULL,NULL,NULL,0,0,NULL,NULL,'after each');
INSERT INTO "jobs" VALUES(24,'after any','after any','["sh","-c","true"]','TERM',NULL,'ada','language/pretraining','h100',1,1,0,0,0,0,NULL,1,0,30000,1767607207736,1767607207736,'queued',0,0,NULL,NULL,NULL,NULL,NULL,'["any:14"]','[["any",14]]',NULL,0,1,0,NULL,0,NULL,NULL,NULL,0,NULL,NULL,NULL,0,0,0,0,NULL,NULL,NULL,0,0,NULL,NULL,'after any');
INSERT INTO "jobs" VALUES(25,'two pools','two pools','["sh","-c","test \"$RATE\" = 0.1"]','TERM',NULL,'ada','language/pretraining','h100',1,4,0,0,3600000,0,NULL,1,0,30000,1767607207773,1767607207773,'queued',1,0,NULL,NULL,'["h100","l4"]',NULL,NULL,NULL,NULL,NULL,0,0,0,1767607207773,0,NULL,NULL,NULL,0,3600000,NULL,NULL,0,0,0,0,NULL,NULL,NULL,0,0,NULL,NULL,'two pools');
INSERT INTO "jobs" VALUES(26,'held','held','["sh","-c","true"]','TERM',NULL,'ada','language/pretraining','h100',1,1,0,0,3600000,0,NULL,1,0,30000,1767607207803,1767607207803,'queued',1,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,1,1,0,NULL,0,NULL,NULL,NULL,1,0,NULL,NULL,0,0,0,0,NULL,NULL,NULL,0,0,NULL,NULL,'held');
INSERT INTO "jobs" VALUES(27,'held by an administrator','held by an administrator','["sh","-c","true"]','TERM',NULL,'bo','language/pretraining','h100',1,1,0,0,3600000,0,NULL,1,0,30000,1767607207827,1767607207827,'queued',1,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,1,1,0,NULL,0,NULL,NULL,'admin',0,NULL,NULL,NULL,0,0,0,0,NULL,NULL,NULL,0,0,NULL,NULL,'held by an administrator');
INSERT INTO "jobs" VALUES(28,'updated','updated','["sh","-c","true"]','TERM',NULL,'ada','language/evaluation','h100',1,1,0,0,3600000,5,NULL,1,0,30000,1767607207890,1767607207890,'queued',1,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,0,0,1767607207908,0,NULL,NULL,NULL,0,NULL,NULL,NULL,0,0,0,0,NULL,NULL,NULL,0,0,NULL,NULL,'updated');
INSERT INTO "jobs" VALUES(29,'script','script','["train.sh"]','TERM',NULL,'ada','language/pretraining','h100',1,1,0,0,3600000,0,NULL,1,0,30000,1767607207955,1767607207955,'queued',1,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,0,0,1767607207955,0,NULL,'%j.out',NULL,0,NULL,NULL,NULL,0,0,0,0,NULL,NULL,NULL,0,0,NULL,NULL,'script');
INSERT INTO "jobs" VALUES(30,'snapshot','snapshot','["sh","-c","cat note.txt"]','TERM',NULL,'ada','language/pretraining','h100',1,1,0,0,3600000,0,NULL,1,0,30000,1767607208073,1767607208073,'queued',1,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,0,0,1767607208073,0,'"/var/lib/fairgpu/work/%j/files"',NULL,NULL,0,NULL,NULL,NULL,0,0,0,0,NULL,NULL,NULL,0,0,NULL,NULL,'snapshot');
INSERT INTO "jobs" VALUES(31,NULL,'resubmitted','["sh","-c","if [ -e step ]; then echo resumed; else echo 1 >step; until [ -e end ]; do sleep 0.1; done; exit 3; fi"]','TERM',NULL,'ada','language/pretraining','h100',1,4,0,0,60000,0,NULL,0,0,30000,1767607208163,1767607208163,'queued',1,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,0,0,1767607208163,0,NULL,NULL,NULL,0,0,NULL,5,0,1,0,0,NULL,NULL,NULL,0,0,NULL,NULL,'resubmitted');
INSERT INTO "jobs" VALUES(32,'announced','announced','["sh","-c","true"]','TERM',NULL,'ada','language/pretraining','h100',1,1,0,0,3600000,0,NULL,1,0,30000,1767607208188,1767607208188,'cancelled',1,1,NULL,1767607208199,NULL,NULL,NULL,NULL,NULL,NULL,1,1,0,NULL,0,NULL,NULL,NULL,0,NULL,NULL,NULL,0,0,0,0,NULL,NULL,NULL,0,0,NULL,NULL,'announced');
INSERT INTO "jobs" VALUES(101,NULL,'watched','[]','TERM',NULL,'bo','vision','old',1,1,0,0,3600000,0,NULL,1,0,30000,1767607138000,1767607208240,'running',1,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,0,240,1767607138240,0,NULL,NULL,NULL,0,NULL,NULL,NULL,0,0,0,0,NULL,NULL,'"101"',1,1,NULL,NULL,'watched');
INSERT INTO "jobs" VALUES(102,NULL,'barred','[]','TERM',NULL,'bo','vision','old',1,1,0,0,3600000,0,NULL,1,0,30000,1767607208000,1767607208240,'queued',1,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,1,240,NULL,0,NULL,NULL,NULL,0,NULL,NULL,NULL,0,0,0,0,NULL,NULL,'"102"',1,0,'"it waits for job 101"',NULL,'barred');
INSERT INTO "jobs" VALUES(103,NULL,'declined','[]','TERM',NULL,'bo','vision','old',1,1,0,0,3600000,0,NULL,1,0,30000,1767607208000,1767607208240,'queued',1,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,1,1,240,NULL,0,NULL,NULL,NULL,0,NULL,NULL,NULL,0,0,0,0,'eJzLz0nRjTbQMYoFAA7mArM=','eJzLz0nRNQAABZYBnQ==','"103"',1,0,NULL,'["The node is reserved.",2000,null]','declined');
INSERT INTO "jobs" VALUES(10000000001,NULL,'adopted task','[]','TERM',NULL,'bo','vision','old',1,1,0,0,3600000,0,NULL,1,0,30000,1767599908000,1767607208240,'succeeded',1,0,NULL,1767603608240,NULL,100,3,NULL,NULL,NULL,0,0,240,1767599908240,0,NULL,NULL,NULL,0,NULL,NULL,NULL,0,0,0,0,NULL,NULL,'"100_3"',1,1,NULL,NULL,'adopted task');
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
INSERT INTO "node_states" VALUES(-6,1767599908000,'h100-0','h100','["GPU-h100-0-0","GPU-h100-0-1","GPU-h100-0-2","GPU-h100-0-3"]',16000,68719476736,'ready',NULL,NULL);
INSERT INTO "node_states" VALUES(-5,1767599908000,'h100-1','h100','["GPU-h100-1-0","GPU-h100-1-1","GPU-h100-1-2","GPU-h100-1-3"]',16000,68719476736,'ready',NULL,NULL);
INSERT INTO "node_states" VALUES(-4,1767599908000,'l4-0','l4','["GPU-l4-0-0","GPU-l4-0-1","GPU-l4-0-2","GPU-l4-0-3"]',16000,68719476736,'ready',NULL,NULL);
INSERT INTO "node_states" VALUES(-3,1767599908000,'old-0','old','["GPU-old-0-0"]',16000,68719476736,'ready',NULL,NULL);
INSERT INTO "node_states" VALUES(-2,1767599908000,'old-1','old','["GPU-old-1-0"]',16000,68719476736,'ready',NULL,NULL);
INSERT INTO "node_states" VALUES(-1,1767599908000,'old-2','old','["GPU-old-2-0"]',16000,68719476736,'ready',NULL,NULL);
INSERT INTO "node_states" VALUES(1,1767607200165,'h100-0','h100','["GPU-h100-0-0","GPU-h100-0-1","GPU-h100-0-2","GPU-h100-0-3"]',16000,68719476736,'ready',NULL,NULL);
INSERT INTO "node_states" VALUES(2,1767607200165,'h100-1','h100','["GPU-h100-1-0","GPU-h100-1-1","GPU-h100-1-2","GPU-h100-1-3"]',16000,68719476736,'ready',NULL,NULL);
INSERT INTO "node_states" VALUES(3,1767607200165,'l4-0','l4','["GPU-l4-0-0","GPU-l4-0-1","GPU-l4-0-2","GPU-l4-0-3"]',16000,68719476736,'ready',NULL,NULL);
INSERT INTO "node_states" VALUES(4,1767607200165,'old-0','old','["GPU-old-0-0"]',16000,68719476736,'ready',NULL,NULL);
INSERT INTO "node_states" VALUES(5,1767607200165,'old-1','old','["GPU-old-1-0"]',16000,68719476736,'ready',NULL,NULL);
INSERT INTO "node_states" VALUES(6,1767607200165,'old-2','old','["GPU-old-2-0"]',16000,68719476736,'ready',NULL,NULL);
INSERT INTO "node_states" VALUES(7,1767607200619,'old-1','old','["GPU-old-1-0"]',16000,68719476736,'draining',NULL,NULL);
INSERT INTO "node_states" VALUES(8,1767607203761,'l4-0','l4','["GPU-l4-0-0","GPU-l4-0-1","GPU-l4-0-2","GPU-l4-0-3"]',16000,68719476736,'ready','new cables',NULL);
INSERT INTO "node_states" VALUES(9,1767607203761,'l4-0','l4','["GPU-l4-0-0","GPU-l4-0-1","GPU-l4-0-2","GPU-l4-0-3"]',16000,68719476736,'draining','new cables',NULL);
INSERT INTO "node_states" VALUES(10,1767607203935,'l4-0','l4','["GPU-l4-0-0","GPU-l4-0-1","GPU-l4-0-2","GPU-l4-0-3"]',16000,68719476736,'draining',NULL,NULL);
INSERT INTO "node_states" VALUES(11,1767607203935,'l4-0','l4','["GPU-l4-0-0","GPU-l4-0-1","GPU-l4-0-2","GPU-l4-0-3"]',16000,68719476736,'ready',NULL,NULL);
INSERT INTO "node_states" VALUES(12,1767607206539,'old-0','old','["GPU-old-0-0"]',16000,68719476736,'draining',NULL,NULL);
INSERT INTO "node_states" VALUES(13,1767607206937,'old-0','old','["GPU-old-0-0"]',16000,68719476736,'ready',NULL,NULL);
INSERT INTO "node_states" VALUES(14,1767607206966,'old-2','old','["GPU-old-2-0"]',16000,68719476736,'ready','to be sold',NULL);
INSERT INTO "node_states" VALUES(15,1767607206966,'old-2','old','["GPU-old-2-0"]',16000,68719476736,'draining','to be sold',NULL);
CREATE TABLE outside_use (
	id INTEGER NOT NULL,
	node TEXT NOT NULL,
	namespace TEXT NOT NULL,
	gpus INTEGER NOT NULL,
	started BIGINT NOT NULL,
	ended BIGINT,
	PRIMARY KEY (id)
);
INSERT INTO "outside_use" VALUES(1,'old-1','web',1,1767607208240,1767607208299);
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
INSERT INTO "past_demand" VALUES(27,1,'h100','language/pretraining',1767607207827,1767607207843,100);
INSERT INTO "past_demand" VALUES(28,1,'h100','language/pretraining',1767607207890,1767607207908,100);
INSERT INTO "past_demand" VALUES(103,1,'old','vision',1767607208240,1767607208299,100);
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
INSERT INTO "repairs" VALUES(1,'old-1','old',1,'check','check disk exited with status 1',0,1767607200619,'escalated',1767607200619,1767607200619,1,NULL,'h100-0:/var/lib/fairgpu/repairs','the repair command exited with status 1',1,1,NULL);
INSERT INTO "repairs" VALUES(2,'old-0','old',1,'check','check disk exited with status 1',0,1767607206539,'repaired',1767607206539,1767607206539,1,NULL,'h100-0:/var/lib/fairgpu/repairs',NULL,0,0,1767607206937);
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
INSERT INTO "server" VALUES('0e703d31',1,81,0,1767607208342,'00000000-0000-0000-0000-000000000000',1767607200000,'["local 9a15a687768c51d6 MACHINE-ID","the state folder /var/lib/fairgpu on h100-0"]','[{"path":"vision","share":1,"pool_shares":{},"purpose":"","members":[],"managers":[],"min_gpus":0,"max_gpus":null,"preempt_after":0,"max_gpu_hours":null,"archived":false}]',1767607208240,'["old"]');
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
INSERT INTO "share_requests" VALUES(1,'language/pretraining',80.0,259200000,'bo','a deadline',1767607204725,'approved',1767607204752,'ada',NULL);
INSERT INTO "share_requests" VALUES(2,'language/pretraining',99.0,NULL,'bo','why not',1767607204769,'declined',1767607204796,'ada','no');
INSERT INTO "share_requests" VALUES(3,'language/pretraining',60.0,NULL,'bo','two new people',1767607204819,'pending',NULL,NULL,NULL);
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
INSERT INTO "surcharges" VALUES(2,'l4','language/pretraining','ada',0,1767607203370,1767607203397,400,'blocked');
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
INSERT INTO "tokens" VALUES(1,'2391f52cb79f2083cc986c29acedd6de81895fc34edba5b8abbbacb06faa3283','ada','laptop',1767607200919,1775383200919);
INSERT INTO "tokens" VALUES(2,'9179a1f26a69a3ea88010877fcbca33e7e35ded5daf16791a2c890724da88b99','bo','laptop',1767607200948,1775383200948);
CREATE TABLE windows (
	id BIGINT NOT NULL,
	nodes TEXT NOT NULL,
	starts BIGINT NOT NULL,
	ends BIGINT NOT NULL,
	reason TEXT NOT NULL,
	author TEXT NOT NULL,
	PRIMARY KEY (id)
);
INSERT INTO "windows" VALUES(1,'["h100-1"]',1769335207007,1769342407007,'firmware','admin');
CREATE UNIQUE INDEX one_live_attempt ON attempts (job) WHERE ended IS NULL;
CREATE INDEX activity_by_age ON attempt_activity (saved);
CREATE INDEX jobs_by_first ON jobs (first_job) WHERE first_job IS NOT NULL;
CREATE INDEX jobs_by_submission ON jobs (submitted, id);
CREATE INDEX jobs_by_array ON jobs (array_id) WHERE array_id IS NOT NULL;
CREATE INDEX jobs_by_reference ON jobs (reference) WHERE reference IS NOT NULL;
CREATE INDEX attempts_by_displacer ON attempts (displaced_by) WHERE displaced_by IS NOT NULL;
CREATE INDEX events_of_no_job ON events (at) WHERE job IS NULL;
CREATE INDEX jobs_by_end ON jobs (ended, id);
CREATE INDEX arrays_by_end ON arrays (ended, id);
CREATE INDEX ended_single_jobs ON jobs (ended, id) WHERE ended IS NOT NULL AND array_id IS NULL;
CREATE INDEX ended_jobs_by_owner ON jobs (owner, ended, id) WHERE ended IS NOT NULL;
CREATE INDEX surcharges_by_end ON surcharges (ended);
CREATE INDEX outside_use_by_end ON outside_use (ended, node);
COMMIT;
