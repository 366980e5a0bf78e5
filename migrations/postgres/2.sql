-- From this version on, each release installs its own functions. Those of version 1 stay, and so its
-- processes are still served.

CREATE OR REPLACE FUNCTION tickwheel.version() RETURNS integer LANGUAGE sql STABLE AS 'SELECT 2';

CREATE OR REPLACE FUNCTION tickwheel.serves(client_version integer) RETURNS boolean LANGUAGE sql STABLE
AS 'SELECT tickwheel.version() = 2 AND client_version IN (1, 2)';
