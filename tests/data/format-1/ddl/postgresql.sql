CREATE TABLE cronwatch_meta (
	name VARCHAR(40) NOT NULL,
	value VARCHAR(255) NOT NULL,
	PRIMARY KEY (name)
);
CREATE TABLE cronwatch_apps (
	id BIGINT NOT NULL,
	name VARCHAR(255) NOT NULL,
	hold_until DOUBLE PRECISION NOT NULL,
	cleaned_at DOUBLE PRECISION NOT NULL,
	checked_at DOUBLE PRECISION,
	checks_in_background BOOLEAN,
	silences TEXT NOT NULL,
	PRIMARY KEY (id)
);
CREATE TABLE cronwatch_jobs (
	id BIGINT NOT NULL,
	app_id BIGINT NOT NULL,
	name TEXT NOT NULL,
	tags TEXT NOT NULL,
	sort_name VARCHAR(100) NOT NULL,
	standing VARCHAR(20) NOT NULL,
	rank INTEGER,
	integration VARCHAR(40),
	holder VARCHAR(40),
	source TEXT,
	task TEXT,
	deadline DOUBLE PRECISION,
	state TEXT NOT NULL,
	PRIMARY KEY (id)
);
CREATE INDEX cronwatch_jobs_by_rank ON cronwatch_jobs (rank, sort_name, app_id, id);
CREATE INDEX cronwatch_jobs_by_deadline ON cronwatch_jobs (app_id, deadline);
CREATE TABLE cronwatch_runs (
	id VARCHAR(40) NOT NULL,
	job_id BIGINT NOT NULL,
	status VARCHAR(20) NOT NULL,
	started_at DOUBLE PRECISION NOT NULL,
	due_at DOUBLE PRECISION,
	sent_at DOUBLE PRECISION,
	finished_at DOUBLE PRECISION,
	manual BOOLEAN NOT NULL,
	is_repeat BOOLEAN NOT NULL,
	host VARCHAR(255) NOT NULL,
	process VARCHAR(40) NOT NULL,
	detail TEXT,
	PRIMARY KEY (id)
);
CREATE INDEX cronwatch_runs_by_job ON cronwatch_runs (job_id, started_at, status);
CREATE TABLE cronwatch_stretches (
	job_id BIGINT NOT NULL,
	first DOUBLE PRECISION NOT NULL,
	last DOUBLE PRECISION NOT NULL,
	count BIGINT,
	excused BOOLEAN NOT NULL,
	sent_at DOUBLE PRECISION,
	PRIMARY KEY (job_id, first)
);
CREATE TABLE cronwatch_bookmarks (
	id BIGINT NOT NULL,
	place TEXT NOT NULL,
	PRIMARY KEY (id)
);
CREATE TABLE cronwatch_claims (
	id BIGINT NOT NULL,
	app_id BIGINT NOT NULL,
	slot DOUBLE PRECISION NOT NULL,
	owner VARCHAR(40) NOT NULL,
	PRIMARY KEY (id)
);
CREATE TABLE cronwatch_locks (
	job_id BIGINT NOT NULL,
	run VARCHAR(40),
	process VARCHAR(40) NOT NULL,
	at DOUBLE PRECISION NOT NULL,
	PRIMARY KEY (job_id)
);
CREATE TABLE cronwatch_open_runs (
	id VARCHAR(40) NOT NULL,
	job_id BIGINT NOT NULL,
	process VARCHAR(40) NOT NULL,
	PRIMARY KEY (id)
);
CREATE TABLE cronwatch_incidents (
	id VARCHAR(40) NOT NULL,
	app_id BIGINT NOT NULL,
	job_id BIGINT NOT NULL,
	kind VARCHAR(20) NOT NULL,
	cause TEXT NOT NULL,
	at DOUBLE PRECISION NOT NULL,
	opened_at DOUBLE PRECISION NOT NULL,
	closed_at DOUBLE PRECISION,
	settled BOOLEAN NOT NULL,
	PRIMARY KEY (id)
);
CREATE INDEX cronwatch_incidents_by_app ON cronwatch_incidents (app_id, settled);
CREATE INDEX cronwatch_incidents_by_job ON cronwatch_incidents (job_id);
CREATE TABLE cronwatch_alerts (
	id BIGSERIAL NOT NULL,
	app_id BIGINT NOT NULL,
	at DOUBLE PRECISION NOT NULL,
	incident VARCHAR(40),
	follows VARCHAR(40),
	alert TEXT NOT NULL,
	PRIMARY KEY (id)
);
CREATE INDEX cronwatch_alerts_by_follows ON cronwatch_alerts (follows);
CREATE INDEX cronwatch_alerts_by_incident ON cronwatch_alerts (incident);
CREATE TABLE cronwatch_channels (
	id BIGINT NOT NULL,
	app_id BIGINT NOT NULL,
	name TEXT NOT NULL,
	routes TEXT NOT NULL,
	seen_at DOUBLE PRECISION NOT NULL,
	claimed_by VARCHAR(40),
	PRIMARY KEY (id)
);
CREATE TABLE cronwatch_deliveries (
	alert_id BIGINT NOT NULL,
	channel_id BIGINT NOT NULL,
	state VARCHAR(20) DEFAULT 'pending' NOT NULL,
	attempts INTEGER DEFAULT '0' NOT NULL,
	retry_at DOUBLE PRECISION,
	receipt TEXT,
	error TEXT,
	PRIMARY KEY (alert_id, channel_id)
);
CREATE INDEX cronwatch_deliveries_by_state ON cronwatch_deliveries (channel_id, state, alert_id);
CREATE TABLE cronwatch_processes (
	id VARCHAR(40) NOT NULL,
	app_id BIGINT NOT NULL,
	host VARCHAR(255) NOT NULL,
	heard_at DOUBLE PRECISION NOT NULL,
	checked_at DOUBLE PRECISION,
	lapsed BOOLEAN NOT NULL,
	PRIMARY KEY (id)
);
CREATE INDEX cronwatch_processes_by_lease ON cronwatch_processes (app_id, lapsed, heard_at);
CREATE TABLE cronwatch_schedulers (
	id VARCHAR(40) NOT NULL,
	app_id BIGINT NOT NULL,
	integration VARCHAR(40) NOT NULL,
	process VARCHAR(40) NOT NULL,
	source TEXT NOT NULL,
	started_at DOUBLE PRECISION NOT NULL,
	stopped_at DOUBLE PRECISION,
	number INTEGER NOT NULL,
	complete BOOLEAN NOT NULL,
	suspended BOOLEAN NOT NULL,
	can_lose_entries BOOLEAN NOT NULL,
	PRIMARY KEY (id)
);
CREATE INDEX cronwatch_schedulers_by_app ON cronwatch_schedulers (app_id, stopped_at);
CREATE TABLE cronwatch_entries (
	job_id BIGINT NOT NULL,
	scheduler VARCHAR(40) NOT NULL,
	entry TEXT NOT NULL,
	PRIMARY KEY (job_id, scheduler)
);
CREATE INDEX cronwatch_entries_by_scheduler ON cronwatch_entries (scheduler);
CREATE TABLE cronwatch_comparisons (
	app_id BIGINT NOT NULL,
	fingerprint VARCHAR(40) NOT NULL,
	times TEXT,
	at DOUBLE PRECISION NOT NULL,
	PRIMARY KEY (app_id, fingerprint)
);
INSERT INTO cronwatch_meta (name, value) VALUES ('schema_version', '1'), ('store_id', '0123456789abcdef01234567');
