//! Kills the server or its client while a database goes from schema 1 to 2.

use testkit::child::{self, Child};
use testkit::postgres::{QUICK, Server, Session};
use testkit::{LIMIT, wait_until};
use tickwheel::queue::{POSTGRES_SCHEMA, Store};

use crate::fixtures;

/// After the statement that takes `steps` to 0, a migration waits for the advisory lock 7.
const STALL: &str = "
    CREATE SEQUENCE public.steps MINVALUE -1000000;
    CREATE FUNCTION public.step() RETURNS event_trigger LANGUAGE plpgsql SET lock_timeout = 0
    AS $$ BEGIN PERFORM pg_advisory_xact_lock_shared(7) WHERE nextval('public.steps') = 0; END $$;
    CREATE EVENT TRIGGER step ON ddl_command_end EXECUTE FUNCTION public.step()";

/// The version, the functions, the columns and the messages.
const CONTENTS: &str = "SELECT tickwheel.version() || ' ' || md5(concat(
    ARRAY(SELECT proname || prosrc FROM pg_proc WHERE pronamespace = 'tickwheel'::regnamespace ORDER BY oid),
    ARRAY(SELECT table_name || column_name FROM information_schema.columns
          WHERE table_schema = 'tickwheel' ORDER BY 1),
    ARRAY(SELECT m FROM tickwheel.messages m ORDER BY id),
    ARRAY(SELECT d FROM tickwheel.dead_letters d ORDER BY id)))";

const CHILD: &str = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'tickwheel'";

fn connect(url: &str) -> Store {
    Store::builder().timeout(LIMIT).open(url).unwrap()
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_server_or_the_client_is_killed() {
    if let Some((url, _)) = child::role() {
        child::report(format!("{:?}", connect(url.to_str().unwrap()).migrate()));
        return child::wait_to_be_killed();
    }
    let mut server = Server::start(QUICK);
    let url = server.url();
    let run = |sql: &str| Session::open(&url).run(sql);
    run(include_str!("../../fixtures/postgres-schema-1.sql"));
    run(STALL);
    let before = run(CONTENTS);
    let trial = format!(
        "SELECT setval('public.steps', 1); BEGIN; {POSTGRES_SCHEMA} ROLLBACK;
         SELECT currval('public.steps') - 1"
    );
    let (steps, mut rng) = (run(&trial).parse::<u32>().unwrap(), fastrand::Rng::with_seed(19));

    let random = std::iter::repeat_with(|| rng.u32(1..steps)).take(10);
    for (round, step) in random.chain([steps; 2]).enumerate() {
        let holder = Session::open(&url);
        holder.run(&format!("SELECT setval('public.steps', -{step}), pg_advisory_lock(7)"));
        let child = Child::start(url.as_ref(), 0);
        wait_until(|| holder.run(&format!("{CHILD} AND wait_event = 'advisory'")) == "1");
        if round % 2 == 0 {
            drop((child, holder));
            wait_until(|| run(CHILD) == "0");
        } else {
            server.kill();
            drop(child);
            server.restart();
        }
        assert_eq!(run(CONTENTS), before, "step {step} of {steps}");
    }

    // The last kill comes just after the commit.
    run("SELECT setval('public.steps', 1)");
    let mut child = Child::start(url.as_ref(), 0);
    assert_eq!(child.reports().next().as_deref(), Some("Ok(())"));
    child.kill();
    server.restart();
    assert!(before.starts_with("1 ") && run(CONTENTS).starts_with("2 "));
    let store = connect(&url);
    fixtures::assert_whole_with_series(|builder, name| builder.open(&store, name).unwrap());
}
