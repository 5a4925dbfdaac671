-- What this database's boxes are labelled with. A restore changes it, so that a copy leaves the original's alone.
ALTER TABLE installation ADD sandbox_owner text;
UPDATE installation SET sandbox_owner = id;
