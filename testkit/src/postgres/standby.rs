//! Streaming replication. A standby is a [`Server`] too, so it is killed and restarted like one.

use std::fs;

use super::{Server, Session};
use crate::wait_until;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Replication {
    /// The primary's commits wait for the standby, also while that is down.
    Synchronous,
    Asynchronous,
}

impl Replication {
    /// The standby's `application_name`, which is also the `sync_state` that it comes to have.
    fn name(self) -> &'static str {
        match self {
            Self::Synchronous => "sync",
            Self::Asynchronous => "async",
        }
    }
}

impl Server {
    /// Starts a copy with the same settings, and returns once that has caught up.
    ///
    /// After a promotion its commits wait for nobody, unless those settings have
    /// `-c synchronous_standby_names=sync`.
    pub fn standby(&self, replication: Replication) -> Self {
        let (session, name) = (Session::open(&self.url()), replication.name());
        // A standby that was down must find what it has missed.
        session.run("ALTER SYSTEM SET wal_keep_size = '256MB'");
        if replication == Replication::Synchronous {
            session.run(&format!("ALTER SYSTEM SET synchronous_standby_names = '{name}'"));
        }
        session.run("SELECT pg_reload_conf()");

        let (host, port) = (self.folder.display(), self.port);
        let copy = format!("-h {host} -p {port} -U postgres --checkpoint fast --no-manifest");
        let mut standby = Self::made_by("pg_basebackup", &copy, &self.settings);
        let settings = format!(
            "primary_conninfo = 'host={host} port={port} user=postgres application_name={name}'
             wal_retrieve_retry_interval = 20ms\n"
        );
        fs::write(standby.folder.join("data/postgresql.auto.conf"), settings).unwrap();
        fs::write(standby.folder.join("data/standby.signal"), "").unwrap();
        standby.restart();

        standby.catch_up_with(self);
        let attached = format!("SELECT true FROM pg_stat_replication WHERE sync_state = '{name}'");
        wait_until(|| session.run(&attached) == "t");
        standby
    }

    /// Waits until this standby streams, and has applied all that `primary` has committed so far.
    pub fn catch_up_with(&self, primary: &Self) {
        let end = Session::open(&primary.url()).run("SELECT pg_current_wal_flush_lsn()");
        let session = Session::open(&self.url());
        let has_all = format!(
            "SELECT pg_last_wal_replay_lsn() >= '{end}'
             FROM pg_stat_wal_receiver WHERE status = 'streaming'"
        );
        wait_until(|| session.run(&has_all) == "t");
    }

    /// Makes this standby a primary. It does nothing to the old one.
    pub fn promote(&self) {
        let session = Session::open(&self.url());
        session.run("SELECT pg_promote(wait => false)");
        wait_until(|| session.run("SELECT pg_is_in_recovery()") == "f");
    }
}
