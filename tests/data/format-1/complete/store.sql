BEGIN TRANSACTION;
CREATE TABLE cronwatch_alerts (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	app_id INTEGER NOT NULL, 
	at DOUBLE NOT NULL, 
	incident VARCHAR(40), 
	follows VARCHAR(40), 
	alert TEXT NOT NULL
);
INSERT INTO "cronwatch_alerts" VALUES(1,5756176659484787425,1811811603.0,'fba7a747da8f237f',NULL,'{"kind":"missed","job":"sync","title":"sync did not run (shop)","text":"Due: Tue 1 Jun 00:05:10 UTC\nWhy: no run began within the grace of 1m\nSchedule: every 5m\nLast good run: none yet\nJob: sync\nApp: shop","at":"2027-06-01T01:00:03Z","app":"shop","detail":"","cause":"no run began within the grace of 1m","id":"eb570028965c9f18","subject":"60166394e95c69d1","tags":[],"about":[],"is_reminder":false,"url":null}');
INSERT INTO "cronwatch_alerts" VALUES(2,5756176659484787425,1811815204.0,'1e6e63ad72e56bba',NULL,'{"kind":"failed","job":"export","title":"export failed (shop)","text":"Error: RuntimeError: the bank refused\nDue: Tue 1 Jun 02:00 UTC\nStarted: Tue 1 Jun 02:00:01 UTC on web-1\nSchedule: every hour at :00, UTC\nLast good run: Tue 1 Jun 01:00:01 UTC (1h 1s ago)\nJob: export\nApp: shop","at":"2027-06-01T02:00:04Z","app":"shop","detail":"RuntimeError: the bank refused","cause":"RuntimeError: the bank refused","id":"6466ec6db6dffc79","subject":"5f2958d233faead2","tags":["money"],"about":[],"is_reminder":false,"url":null}');
CREATE TABLE cronwatch_apps (
	id INTEGER NOT NULL, 
	name VARCHAR(255) NOT NULL, 
	hold_until DOUBLE NOT NULL, 
	cleaned_at DOUBLE NOT NULL, 
	checked_at DOUBLE, 
	checks_in_background BOOLEAN, 
	silences TEXT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "cronwatch_apps" VALUES(2685005179610969473,'archive',0.0,1811818820.0,NULL,NULL,'[]');
INSERT INTO "cronwatch_apps" VALUES(5756176659484787425,'shop',0.0,1811818820.0,1811818820.0,0,'[{"start":1811808010.0,"end":1811980810.0,"job":"muted"}]');
CREATE TABLE cronwatch_bookmarks (
	id INTEGER NOT NULL, 
	place TEXT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "cronwatch_bookmarks" VALUES(9029338686137818518,'{"last":7,"unfinished":[5]}');
CREATE TABLE cronwatch_channels (
	id INTEGER NOT NULL, 
	app_id INTEGER NOT NULL, 
	name TEXT NOT NULL, 
	routes TEXT NOT NULL, 
	seen_at DOUBLE NOT NULL, 
	claimed_by VARCHAR(40), 
	PRIMARY KEY (id)
);
INSERT INTO "cronwatch_channels" VALUES(3283730066576035295,2685005179610969473,'builtins.list.append','[{}]',1811818820.0,NULL);
INSERT INTO "cronwatch_channels" VALUES(9145458611616214904,5756176659484787425,'builtins.list.append','[{}]',1811818820.0,NULL);
CREATE TABLE cronwatch_claims (
	id INTEGER NOT NULL, 
	app_id INTEGER NOT NULL, 
	slot DOUBLE NOT NULL, 
	owner VARCHAR(40) NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "cronwatch_claims" VALUES(5513264627335996892,5756176659484787425,1811815200.0,'1a2f521afbecb1fc9027885');
INSERT INTO "cronwatch_claims" VALUES(7262812774509286553,5756176659484787425,1811811600.0,'1a2f521afa37af8609789ea');
CREATE TABLE cronwatch_comparisons (
	app_id INTEGER NOT NULL, 
	fingerprint VARCHAR(40) NOT NULL, 
	times TEXT, 
	at DOUBLE NOT NULL, 
	PRIMARY KEY (app_id, fingerprint)
);
INSERT INTO "cronwatch_comparisons" VALUES(5756176659484787425,'f8f9cc5984ad16c0','{"type":"cron","minutes":[5],"hours":[4],"seconds":[0],"days":[{}],"months":[1,2,3,4,5,6,7,8,9,10,11,12],"gap":"end","repeat":"first"}',1811808010.0);
CREATE TABLE cronwatch_deliveries (
	alert_id INTEGER NOT NULL, 
	channel_id INTEGER NOT NULL, 
	state VARCHAR(20) DEFAULT 'pending' NOT NULL, 
	attempts INTEGER DEFAULT '0' NOT NULL, 
	retry_at DOUBLE, 
	receipt TEXT, 
	error TEXT, 
	PRIMARY KEY (alert_id, channel_id)
);
INSERT INTO "cronwatch_deliveries" VALUES(1,9145458611616214904,'sent',1,NULL,NULL,NULL);
INSERT INTO "cronwatch_deliveries" VALUES(2,9145458611616214904,'sent',1,NULL,NULL,NULL);
CREATE TABLE cronwatch_entries (
	job_id INTEGER NOT NULL, 
	scheduler VARCHAR(40) NOT NULL, 
	entry TEXT NOT NULL, 
	PRIMARY KEY (job_id, scheduler)
);
INSERT INTO "cronwatch_entries" VALUES(334230570333226567,'scheduler-1','{"job":"invoices","declaration":{"options":{},"schedule":{"times":{"type":"cron","minutes":[30],"hours":[9],"seconds":[0],"days":[{}],"months":[1,2,3,4,5,6,7,8,9,10,11,12],"zone":"Europe/Berlin","gap":"end","repeat":"first"}}},"task":"shop.invoices"}');
CREATE TABLE cronwatch_incidents (
	id VARCHAR(40) NOT NULL, 
	app_id INTEGER NOT NULL, 
	job_id INTEGER NOT NULL, 
	kind VARCHAR(20) NOT NULL, 
	cause TEXT NOT NULL, 
	at DOUBLE NOT NULL, 
	opened_at DOUBLE NOT NULL, 
	closed_at DOUBLE, 
	settled BOOLEAN NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "cronwatch_incidents" VALUES('fba7a747da8f237f',5756176659484787425,6923830968350173649,'missed','no run began within the grace of 1m',1811808310.0,1811811603.0,NULL,0);
INSERT INTO "cronwatch_incidents" VALUES('1e6e63ad72e56bba',5756176659484787425,6857109567486749394,'failed','RuntimeError: the bank refused',1811815204.0,1811815204.0,NULL,0);
CREATE TABLE cronwatch_jobs (
	id INTEGER NOT NULL, 
	app_id INTEGER NOT NULL, 
	name TEXT NOT NULL, 
	tags TEXT NOT NULL, 
	sort_name VARCHAR(100) NOT NULL, 
	standing VARCHAR(20) NOT NULL, 
	rank INTEGER, 
	integration VARCHAR(40), 
	holder VARCHAR(40), 
	source TEXT, 
	task TEXT, 
	deadline DOUBLE, 
	state TEXT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "cronwatch_jobs" VALUES(334230570333226567,5756176659484787425,'invoices','
','invoices','active',11,'celery','scheduler-1','beat','shop.invoices',1811835600.0,'{"id":334230570333226567,"app":"shop","name":"invoices","options":{},"schedule":{"times":{"type":"cron","minutes":[30],"hours":[9],"seconds":[0],"days":[{}],"months":[1,2,3,4,5,6,7,8,9,10,11,12],"zone":"Europe/Berlin","gap":"end","repeat":"first"}},"declared_at":1811808010.0,"integration":"celery","source":"beat","task":"shop.invoices","holder":"scheduler-1","owed":1811835000,"since":1811808010.0,"anchor":1811808010.0,"accounted":1811834999.9998}');
INSERT INTO "cronwatch_jobs" VALUES(358940827483919186,5756176659484787425,'The celery scheduler of beat','
celery
celery:shop
','the celery scheduler of beat','source',NULL,'celery',NULL,'beat',NULL,NULL,'{"id":358940827483919186,"app":"shop","name":"The celery scheduler of beat","options":{"tags":["celery","celery:shop"]},"standing":"source","integration":"celery","source":"beat"}');
INSERT INTO "cronwatch_jobs" VALUES(1891962502506839134,5756176659484787425,'muted','
','muted','active',11,NULL,NULL,NULL,NULL,1811819400.0,'{"id":1891962502506839134,"app":"shop","name":"muted","options":{},"schedule":{"times":{"type":"cron","minutes":[0],"hours":[0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23],"seconds":[0],"days":[{}],"months":[1,2,3,4,5,6,7,8,9,10,11,12]}},"declared_at":1811808010.0,"owed":1811818800,"since":1811815204.0,"anchor":1811808010.0,"accounted":1811815200,"last_stretch":{"job_id":1891962502506839134,"first":1811811600,"last":1811815200,"count":2,"excused":true,"sent_at":null}}');
INSERT INTO "cronwatch_jobs" VALUES(5804850778635795067,2685005179610969473,'full','
','full','paused',2,NULL,NULL,NULL,NULL,NULL,'{"id":5804850778635795067,"app":"archive","name":"full","options":{"grace":1811809012.5,"timeout":1811809013.5,"failures_before_alert":1014,"description":"text-1015","tags":["text-1016"],"max_duration":1811809017.5,"budget":{"text-1018":1811809019.5},"floor":{"text-1020":1811809021.5},"once":true,"overlap":false,"handoff":true},"schedule":{"times":{"type":"cron","minutes":[0],"hours":[0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23],"seconds":[0],"days":[{}],"months":[1,2,3,4,5,6,7,8,9,10,11,12]}},"no_schedule_reason":"text-1035","declared_at":1811809036.5,"standing":"paused","integration":"text-1037","source":"text-1038","task":"text-1039","every_run_counts":true,"holder":"text-1040","absent_since":1811809041.5,"gone_at":1811809042.5,"owed":1811809043.5,"since":1811809044.5,"anchor":1811809045.5,"reached":1811809046.5,"last_slot":1811809047.5,"accounted":1811809048.5,"last_stretch":{"job_id":5804850778635795067,"first":1811809050.5,"last":1811809051.5,"count":1052,"excused":true,"sent_at":1811809053.5},"expected":1811809054.5,"expected_at":1811809055.5,"excused":{"1811809056.5":true},"sent_due":1811809057.5,"sent_at":1811809058.5,"sent_to":"text-1059","dropped_due":1811809060.5,"dropped_at":1811809061.5,"drop_reason":"text-1062","last_good_at":1811809063.5,"last_good_start":1811809064.5,"last_ended_at":1811809065.5,"last_run":"text-1066","last_run_at":1811809067.5,"failed_at":[1811809068.5],"retrying":[1811809069.5,"text-1070"],"durations":[1811809071.5],"metrics":{"text-1072":[1811809073.5]},"passed":{"text-1074":[1811809075.5,1076]},"marks":[[1811809077.5,1078]],"is_unsteady":true,"fires":[[1811809079.5,["text-1080",1811809081.5]]],"doubled_at":1811809082.5,"single_fires":1083,"down_since":1811809084.5,"incidents":[{"id":"text-1085","kind":"failed","at":1811809087.5,"opened_at":1811809088.5,"headline":"text-1089","cause":"text-1090","run_id":"text-1091","held":{"lines":["text-1092"],"detail":"text-1093"},"announce_at":1811809094.5}],"open_runs":{"text-1096":1811809097.5}}');
INSERT INTO "cronwatch_jobs" VALUES(6710547506538278145,5756176659484787425,'obsolete','
','obsolete','active',11,NULL,NULL,NULL,NULL,NULL,'{"id":6710547506538278145,"app":"shop","name":"obsolete","options":{},"declared_at":1811808010.0}');
INSERT INTO "cronwatch_jobs" VALUES(6857109567486749394,5756176659484787425,'export','
money
','export','active',2,NULL,NULL,NULL,NULL,1811819400.0,'{"id":6857109567486749394,"app":"shop","name":"export","options":{"tags":["money"],"floor":{"rows":"auto"},"once":true,"overlap":false},"schedule":{"times":{"type":"cron","minutes":[0],"hours":[0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23],"seconds":[0],"days":[{}],"months":[1,2,3,4,5,6,7,8,9,10,11,12]}},"declared_at":1811808010.0,"owed":1811818800,"since":1811808010.0,"anchor":1811815201.0,"reached":1811815201.0,"last_slot":1811815200,"accounted":1811815200,"last_good_at":1811811603.0,"last_good_start":1811811601.0,"last_ended_at":1811815204.0,"last_run":"1a2f521af4ae2fa8cf437b5000000001","last_run_at":1811815201.0,"failed_at":[1811815204.0],"durations":[2.0],"metrics":{"rows":[12.0]},"marks":[[1811811603.0,0],[1811815204.0,1]],"is_unsteady":true,"incidents":[{"id":"1e6e63ad72e56bba","kind":"failed","at":1811815204.0,"opened_at":1811815204.0,"headline":"failed","cause":"RuntimeError: the bank refused","run_id":"1a2f521af4ae2fa8cf437b5000000001","announce_at":1811901604.0}]}');
INSERT INTO "cronwatch_jobs" VALUES(6923830968350173649,5756176659484787425,'sync','
','sync','active',3,NULL,NULL,NULL,NULL,1811898003.0,'{"id":6923830968350173649,"app":"shop","name":"sync","options":{"grace":60.0},"schedule":{"times":{"type":"interval","period":300.0,"zone":"UTC"}},"declared_at":1811808010.0,"owed":1811808310.0,"since":1811808310.0,"anchor":1811808010.0,"accounted":1811808309.9998,"incidents":[{"id":"fba7a747da8f237f","kind":"missed","at":1811808310.0,"opened_at":1811811603.0,"headline":"did not run","cause":"no run began within the grace of 1m","announce_at":1811898003.0}]}');
INSERT INTO "cronwatch_jobs" VALUES(6944310231695877859,5756176659484787425,'mailing','
','mailing','active',9,NULL,NULL,NULL,NULL,1811822410.0,'{"id":6944310231695877859,"app":"shop","name":"mailing","options":{},"declared_at":1811808010.0,"anchor":1811818810.0,"reached":1811818810.0,"last_run_at":1811818810.0,"open_runs":{"detached-run":1811818810.0}}');
CREATE TABLE cronwatch_locks (
	job_id INTEGER NOT NULL, 
	run VARCHAR(40), 
	process VARCHAR(40) NOT NULL, 
	at DOUBLE NOT NULL, 
	PRIMARY KEY (job_id)
);
INSERT INTO "cronwatch_locks" VALUES(6857109567486749394,NULL,'1a2f521af4a767815797c56',1811815201.0);
CREATE TABLE cronwatch_meta (
	name VARCHAR(40) NOT NULL, 
	value VARCHAR(255) NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "cronwatch_meta" VALUES('schema_version','1');
INSERT INTO "cronwatch_meta" VALUES('store_id','ffcbf433bca74b1164b9e802');
CREATE TABLE cronwatch_open_runs (
	id VARCHAR(40) NOT NULL, 
	job_id INTEGER NOT NULL, 
	process VARCHAR(40) NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "cronwatch_open_runs" VALUES('detached-run',6944310231695877859,'');
CREATE TABLE cronwatch_processes (
	id VARCHAR(40) NOT NULL, 
	app_id INTEGER NOT NULL, 
	host VARCHAR(255) NOT NULL, 
	heard_at DOUBLE NOT NULL, 
	checked_at DOUBLE, 
	lapsed BOOLEAN NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "cronwatch_processes" VALUES('1a2f521af4a767815797c56',5756176659484787425,'web-1',1811818820.0,1811818820.0,0);
CREATE TABLE cronwatch_runs (
	id VARCHAR(40) NOT NULL, 
	job_id INTEGER NOT NULL, 
	status VARCHAR(20) NOT NULL, 
	started_at DOUBLE NOT NULL, 
	due_at DOUBLE, 
	sent_at DOUBLE, 
	finished_at DOUBLE, 
	manual BOOLEAN NOT NULL, 
	is_repeat BOOLEAN NOT NULL, 
	host VARCHAR(255) NOT NULL, 
	process VARCHAR(40) NOT NULL, 
	detail TEXT, 
	PRIMARY KEY (id)
);
INSERT INTO "cronwatch_runs" VALUES('1a2f521af4ae2fa8cf437b5000000000',6857109567486749394,'ok',1811811601.0,1811811600.0,NULL,1811811603.0,0,0,'web-1','1a2f521af4a767815797c56','{"output":"wrote it\n","metrics":{"rows":12.0},"number":1}');
INSERT INTO "cronwatch_runs" VALUES('1a2f521af4ae2fa8cf437b5000000001',6857109567486749394,'failed',1811815201.0,1811815200.0,NULL,1811815204.0,0,0,'web-1','1a2f521af4a767815797c56','{"error":"RuntimeError: the bank refused"}');
INSERT INTO "cronwatch_runs" VALUES('detached-run',6944310231695877859,'running',1811818810.0,NULL,NULL,NULL,0,0,'web-1','',NULL);
CREATE TABLE cronwatch_schedulers (
	id VARCHAR(40) NOT NULL, 
	app_id INTEGER NOT NULL, 
	integration VARCHAR(40) NOT NULL, 
	process VARCHAR(40) NOT NULL, 
	source TEXT NOT NULL, 
	started_at DOUBLE NOT NULL, 
	stopped_at DOUBLE, 
	number INTEGER NOT NULL, 
	complete BOOLEAN NOT NULL, 
	suspended BOOLEAN NOT NULL, 
	can_lose_entries BOOLEAN NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "cronwatch_schedulers" VALUES('scheduler-1',5756176659484787425,'celery','1a2f521af4a767815797c56','beat',1811808005.0,NULL,1,1,0,0);
CREATE TABLE cronwatch_stretches (
	job_id INTEGER NOT NULL, 
	first DOUBLE NOT NULL, 
	last DOUBLE NOT NULL, 
	count BIGINT, 
	excused BOOLEAN NOT NULL, 
	sent_at DOUBLE, 
	PRIMARY KEY (job_id, first)
);
INSERT INTO "cronwatch_stretches" VALUES(1891962502506839134,1811811600.0,1811815200.0,2,1,NULL);
CREATE INDEX cronwatch_jobs_by_rank ON cronwatch_jobs (rank, sort_name, app_id, id);
CREATE INDEX cronwatch_jobs_by_deadline ON cronwatch_jobs (app_id, deadline);
CREATE INDEX cronwatch_runs_by_job ON cronwatch_runs (job_id, started_at, status);
CREATE INDEX cronwatch_incidents_by_job ON cronwatch_incidents (job_id);
CREATE INDEX cronwatch_incidents_by_app ON cronwatch_incidents (app_id, settled);
CREATE INDEX cronwatch_alerts_by_incident ON cronwatch_alerts (incident);
CREATE INDEX cronwatch_alerts_by_follows ON cronwatch_alerts (follows);
CREATE INDEX cronwatch_deliveries_by_state ON cronwatch_deliveries (channel_id, state, alert_id);
CREATE INDEX cronwatch_processes_by_lease ON cronwatch_processes (app_id, lapsed, heard_at);
CREATE INDEX cronwatch_schedulers_by_app ON cronwatch_schedulers (app_id, stopped_at);
CREATE INDEX cronwatch_entries_by_scheduler ON cronwatch_entries (scheduler);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('cronwatch_alerts',2);
COMMIT;
