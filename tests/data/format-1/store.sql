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
INSERT INTO "cronwatch_alerts" VALUES(2,5756176659484787425,1811811603.0,'67f493adbdc76d2f',NULL,'{"kind":"scheduler_down","job":null,"title":"The apscheduler scheduler of shop is down (shop)","text":"Why: the scheduler has not been heard from since Tue 1 Jun 00:00:10 UTC\nJobs that will not run until it is back: 1\nApp: shop","at":"2027-06-01T01:00:03Z","app":"shop","detail":"","cause":"the scheduler has not been heard from since Tue 1 Jun 00:00:10 UTC","id":"01b58dd211e01856","subject":"44cec7fa8a5a9368","tags":["apscheduler","apscheduler:shop"],"about":[],"is_reminder":false,"url":null}');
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
INSERT INTO "cronwatch_apps" VALUES(5756176659484787425,'shop',0.0,1811808010.0,1811811603.0,0,'[{"start":1811808010.0,"end":253086768000.0,"tag":"money","every":{"times":{"type":"cron","minutes":[0],"hours":[2],"seconds":[0],"days":[{"of_week":[[6,0]]}],"months":[1,2,3,4,5,6,7,8,9,10,11,12],"gap":"end","repeat":"first"}},"length":3600.0}]');
CREATE TABLE cronwatch_bookmarks (
	id INTEGER NOT NULL, 
	place TEXT NOT NULL, 
	PRIMARY KEY (id)
);
CREATE TABLE cronwatch_channels (
	id INTEGER NOT NULL, 
	app_id INTEGER NOT NULL, 
	name TEXT NOT NULL, 
	routes TEXT NOT NULL, 
	seen_at DOUBLE NOT NULL, 
	claimed_by VARCHAR(40), 
	PRIMARY KEY (id)
);
INSERT INTO "cronwatch_channels" VALUES(4954063762659404789,5756176659484787425,'__main__.pager','[{}]',1811808010.0,NULL);
CREATE TABLE cronwatch_claims (
	id INTEGER NOT NULL, 
	app_id INTEGER NOT NULL, 
	slot DOUBLE NOT NULL, 
	owner VARCHAR(40) NOT NULL, 
	PRIMARY KEY (id)
);
CREATE TABLE cronwatch_comparisons (
	app_id INTEGER NOT NULL, 
	fingerprint VARCHAR(40) NOT NULL, 
	times TEXT, 
	at DOUBLE NOT NULL, 
	PRIMARY KEY (app_id, fingerprint)
);
INSERT INTO "cronwatch_comparisons" VALUES(5756176659484787425,'f8f9cc5984ad16c0','{"type":"cron","minutes":[30],"hours":[9],"seconds":[0],"days":[{}],"months":[1,2,3,4,5,6,7,8,9,10,11,12],"zone":"Europe/Berlin","gap":"shift"}',1811808010.0);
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
INSERT INTO "cronwatch_deliveries" VALUES(1,4954063762659404789,'sent',1,NULL,NULL,NULL);
INSERT INTO "cronwatch_deliveries" VALUES(2,4954063762659404789,'sent',1,NULL,NULL,NULL);
CREATE TABLE cronwatch_entries (
	job_id INTEGER NOT NULL, 
	scheduler VARCHAR(40) NOT NULL, 
	entry TEXT NOT NULL, 
	PRIMARY KEY (job_id, scheduler)
);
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
INSERT INTO "cronwatch_incidents" VALUES('67f493adbdc76d2f',5756176659484787425,4958120118658437992,'scheduler_down','the scheduler has not been heard from since Tue 1 Jun 00:00:10 UTC',1811808010.0,1811811603.0,NULL,0);
INSERT INTO "cronwatch_incidents" VALUES('fba7a747da8f237f',5756176659484787425,6923830968350173649,'missed','no run began within the grace of 1m',1811808310.0,1811811603.0,NULL,0);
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
apscheduler
apscheduler:shop
','invoices','active',11,'apscheduler','1a2d76da69e289620fae576','shop',NULL,1811835600.0,'{"id":334230570333226567,"app":"shop","name":"invoices","options":{"tags":["apscheduler","apscheduler:shop"]},"schedule":{"times":{"type":"cron","minutes":[30],"hours":[9],"seconds":[0],"days":[{}],"months":[1,2,3,4,5,6,7,8,9,10,11,12],"zone":"Europe/Berlin","gap":"shift"},"jitter":0.0},"declared_at":1811808010.0,"integration":"apscheduler","source":"shop","holder":"1a2d76da69e289620fae576","owed":1811835000,"since":1811808010.0,"anchor":1811835000.0,"accounted":1811834999.9998}');
INSERT INTO "cronwatch_jobs" VALUES(4958120118658437992,5756176659484787425,'The apscheduler scheduler of shop','
apscheduler
apscheduler:shop
','the apscheduler scheduler of shop','source',NULL,'apscheduler',NULL,'shop',NULL,1811898003.0,'{"id":4958120118658437992,"app":"shop","name":"The apscheduler scheduler of shop","options":{"tags":["apscheduler","apscheduler:shop"]},"standing":"source","integration":"apscheduler","source":"shop","down_since":1811808010.0,"incidents":[{"id":"67f493adbdc76d2f","kind":"scheduler_down","at":1811808010.0,"opened_at":1811811603.0,"headline":"is down","cause":"the scheduler has not been heard from since Tue 1 Jun 00:00:10 UTC","announce_at":1811898003.0}]}');
INSERT INTO "cronwatch_jobs" VALUES(6857109567486749394,5756176659484787425,'export','
money
','export','active',10,NULL,NULL,NULL,NULL,1811815800.0,'{"id":6857109567486749394,"app":"shop","name":"export","options":{"tags":["money"],"floor":{"rows":"auto"}},"schedule":{"times":{"type":"cron","minutes":[0],"hours":[0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23],"seconds":[0],"days":[{}],"months":[1,2,3,4,5,6,7,8,9,10,11,12]}},"declared_at":1811808010.0,"owed":1811815200,"since":1811808010.0,"anchor":1811811601.0,"reached":1811811601.0,"last_slot":1811811600,"accounted":1811811600,"last_good_at":1811811603.0,"last_good_start":1811811601.0,"last_ended_at":1811811603.0,"last_run":"1a2d76da69abecb25ce76f7000000000","last_run_at":1811811601.0,"durations":[2.0],"metrics":{"rows":[12.0]},"marks":[[1811811603.0,0]]}');
INSERT INTO "cronwatch_jobs" VALUES(6923830968350173649,5756176659484787425,'sync','
','sync','active',3,NULL,NULL,NULL,NULL,1811898003.0,'{"id":6923830968350173649,"app":"shop","name":"sync","options":{"grace":60.0},"schedule":{"times":{"type":"interval","period":300.0,"zone":"UTC"}},"declared_at":1811808010.0,"owed":1811808310.0,"since":1811808310.0,"anchor":1811808010.0,"accounted":1811808309.9998,"incidents":[{"id":"fba7a747da8f237f","kind":"missed","at":1811808310.0,"opened_at":1811811603.0,"headline":"did not run","cause":"no run began within the grace of 1m","announce_at":1811898003.0}]}');
CREATE TABLE cronwatch_locks (
	job_id INTEGER NOT NULL, 
	run VARCHAR(40), 
	process VARCHAR(40) NOT NULL, 
	at DOUBLE NOT NULL, 
	PRIMARY KEY (job_id)
);
CREATE TABLE cronwatch_meta (
	name VARCHAR(40) NOT NULL, 
	value VARCHAR(255) NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "cronwatch_meta" VALUES('schema_version','1');
INSERT INTO "cronwatch_meta" VALUES('store_id','944513154e1ad338ccccb52a');
CREATE TABLE cronwatch_open_runs (
	id VARCHAR(40) NOT NULL, 
	job_id INTEGER NOT NULL, 
	process VARCHAR(40) NOT NULL, 
	PRIMARY KEY (id)
);
CREATE TABLE cronwatch_processes (
	id VARCHAR(40) NOT NULL, 
	app_id INTEGER NOT NULL, 
	host VARCHAR(255) NOT NULL, 
	heard_at DOUBLE NOT NULL, 
	checked_at DOUBLE, 
	lapsed BOOLEAN NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "cronwatch_processes" VALUES('1a2d76da69a1c14e31613dd',5756176659484787425,'web-1',1811811603.0,1811811603.0,0);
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
INSERT INTO "cronwatch_runs" VALUES('1a2d76da69abecb25ce76f7000000000',6857109567486749394,'ok',1811811601.0,1811811600.0,NULL,1811811603.0,0,0,'web-1','1a2d76da69a1c14e31613dd','{"output":"wrote it\n","metrics":{"rows":12.0},"steps":{"1":["write",1811811601.0,1811811603.0]},"number":4}');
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
INSERT INTO "cronwatch_schedulers" VALUES('1a2d76da69e289620fae576',5756176659484787425,'apscheduler','1a2d76da69a1c14e31613dd','shop',1811808010.0,1811808010.0,1,1,0,0);
CREATE TABLE cronwatch_stretches (
	job_id INTEGER NOT NULL, 
	first DOUBLE NOT NULL, 
	last DOUBLE NOT NULL, 
	count BIGINT, 
	excused BOOLEAN NOT NULL, 
	sent_at DOUBLE, 
	PRIMARY KEY (job_id, first)
);
CREATE INDEX cronwatch_jobs_by_deadline ON cronwatch_jobs (app_id, deadline);
CREATE INDEX cronwatch_jobs_by_rank ON cronwatch_jobs (rank, sort_name, app_id, id);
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
