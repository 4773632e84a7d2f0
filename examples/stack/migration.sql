-- This runs once at each start of the daemon, and again when it is edited.
CREATE TABLE IF NOT EXISTS visits (
    at timestamptz NOT NULL DEFAULT now()
);
