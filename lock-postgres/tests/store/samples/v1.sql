-- Format 1, as pg_dump wrote it after the backend had run, with the leases moved to the year 2200.
SET check_function_bodies = false;

CREATE FUNCTION public.leasehold_locks_load(names jsonb, wait boolean) RETURNS SETOF json
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET lock_timeout TO '250ms'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    AS $$
DECLARE
    n record;
    lock_name bytea;
    own "public"."leasehold_locks"[];
    occupants "public"."leasehold_locks"[];
    front "public"."leasehold_locks"[];
    last_ticket bigint;
BEGIN
    FOR n IN SELECT * FROM jsonb_to_recordset(names)
        AS (name text, owners uuid[], draws integer, reach bigint)
    LOOP
        IF wait THEN
            PERFORM pg_advisory_xact_lock(E'"public"."leasehold_locks"'::regclass::int, hashtext(n.name));
        ELSIF NOT pg_try_advisory_xact_lock(E'"public"."leasehold_locks"'::regclass::int, hashtext(n.name))
        THEN
            RETURN NEXT NULL;
            CONTINUE;
        END IF;
        lock_name := decode(n.name, 'hex');
        SELECT
            ARRAY(SELECT t FROM unnest(n.owners) AS caller, LATERAL (
                SELECT t FROM "public"."leasehold_locks" t
                WHERE t.owner = caller AND t.name = lock_name FOR UPDATE) AS locked),
            ARRAY(SELECT t FROM "public"."leasehold_locks" t
                WHERE t.name = lock_name AND t.ticket = 0 AND n.reach > 0),
            ARRAY(SELECT t FROM "public"."leasehold_locks" t
                WHERE t.name = lock_name AND t.ticket > 0 ORDER BY t.ticket LIMIT n.reach),
            (SELECT t.ticket FROM "public"."leasehold_locks" t
                WHERE t.name = lock_name AND t.ticket > 0 ORDER BY t.ticket DESC LIMIT 1)
        INTO own, occupants, front, last_ticket;
        RETURN NEXT json_build_object(
            'now', "public"."leasehold_locks_now"(),
            'fences', ARRAY(
                SELECT nextval(E'"public"."leasehold_locks_fence"') FROM generate_series(1, n.draws)),
            'edge', (front[n.reach]).ticket,
            'last', last_ticket,
            'rows', ARRAY(
                SELECT json_build_array(owner, ticket, fence, since, until, max_holders, pid,
                    encode(host, 'hex'), encode(label, 'hex'))
                FROM unnest(own || occupants || front)));
    END LOOP;
END $$;

CREATE FUNCTION public.leasehold_locks_now() RETURNS bigint
    LANGUAGE sql
    AS $$ SELECT (date_part('epoch', clock_timestamp()) * 1e6)::bigint $$;

CREATE FUNCTION public.leasehold_locks_quick(calls jsonb) RETURNS SETOF bigint
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET lock_timeout TO '250ms'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    AS $$
DECLARE
    c record;
    lock_name bytea;
    moment bigint;
    held_until bigint;
    answer bigint;
BEGIN
    FOR c IN SELECT * FROM jsonb_to_recordset(calls) AS (
        verb text, name text, owner uuid, fence bigint, ttl bigint,
        max_holders bigint, pid bigint, host text, label text
    ) LOOP
        lock_name := decode(c.name, 'hex');
        answer := NULL;
        IF NOT pg_try_advisory_xact_lock(E'"public"."leasehold_locks"'::regclass::int, hashtext(c.name))
        THEN
            NULL;
        ELSIF c.verb = 'renew' THEN
            SELECT until INTO held_until FROM "public"."leasehold_locks"
            WHERE owner = c.owner AND name = lock_name AND fence = c.fence FOR UPDATE;
            moment := "public"."leasehold_locks_now"();
            answer := 0;
            IF held_until > moment THEN
                UPDATE "public"."leasehold_locks" SET until = greatest(until, moment + c.ttl)
                WHERE owner = c.owner AND name = lock_name RETURNING fence INTO answer;
            END IF;
        ELSIF c.verb = 'acquire' THEN
            PERFORM FROM "public"."leasehold_locks"
            WHERE name = lock_name AND ticket >= 0 ORDER BY ticket LIMIT 1;
            IF NOT FOUND THEN
                answer := nextval(E'"public"."leasehold_locks_fence"');
                moment := "public"."leasehold_locks_now"();
                INSERT INTO "public"."leasehold_locks" VALUES (
                    lock_name, c.owner, 0, answer, moment, moment + c.ttl,
                    c.max_holders, c.pid, decode(c.host, 'hex'), decode(c.label, 'hex')
                );
            END IF;
        ELSIF c.verb = 'release' THEN
            PERFORM FROM "public"."leasehold_locks"
            WHERE name = lock_name AND ticket > 0 ORDER BY ticket LIMIT 1;
            IF NOT FOUND THEN
                DELETE FROM "public"."leasehold_locks" WHERE owner = c.owner AND name = lock_name
                RETURNING fence, until INTO answer, held_until;
                IF answer IS NULL OR held_until <= "public"."leasehold_locks_now"() THEN
                    answer := 0;
                END IF;
            END IF;
        END IF;
        RETURN NEXT answer;
    END LOOP;
END $$;

CREATE FUNCTION public.leasehold_locks_store(changes jsonb, caller bigint) RETURNS bigint
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET lock_timeout TO '250ms'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    AS $$
DECLARE
    c record;
    lock_name bytea;
BEGIN
    FOR c IN SELECT * FROM jsonb_to_recordset(changes) AS (
        verb text, name text, owner uuid, ticket bigint, fence bigint, since bigint, until bigint,
        max_holders bigint, pid bigint, host text, label text, listener bigint
    ) LOOP
        lock_name := decode(c.name, 'hex');
        IF c.verb = 'put' THEN
            INSERT INTO "public"."leasehold_locks" AS t VALUES (
                lock_name, c.owner, c.ticket, c.fence, c.since, c.until,
                c.max_holders, c.pid, decode(c.host, 'hex'), decode(c.label, 'hex'), c.listener
            ) ON CONFLICT (owner, name) DO UPDATE SET
                ticket = c.ticket, fence = c.fence, since = c.since, until = c.until,
                max_holders = c.max_holders, pid = c.pid, host = excluded.host,
                label = excluded.label, listener = coalesce(c.listener, t.listener);
        ELSIF c.verb = 'delete' THEN
            DELETE FROM "public"."leasehold_locks" WHERE owner = c.owner AND name = lock_name;
        ELSIF c.verb = 'wake' THEN
            PERFORM pg_notify('leasehold_' || listener, owner::text) FROM "public"."leasehold_locks"
            WHERE owner = c.owner AND name = lock_name AND listener <> caller;
        END IF;
    END LOOP;
    RETURN "public"."leasehold_locks_now"();
END $$;

CREATE FUNCTION public.leasehold_locks_version() RETURNS integer
    LANGUAGE sql
    AS $$SELECT 1$$;

CREATE TABLE public.leasehold_locks (
    name bytea NOT NULL,
    owner uuid NOT NULL,
    ticket bigint NOT NULL,
    fence bigint,
    since bigint,
    until bigint NOT NULL,
    max_holders bigint,
    pid bigint NOT NULL,
    host bytea NOT NULL,
    label bytea NOT NULL,
    listener bigint
);

CREATE SEQUENCE public.leasehold_locks_fence
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;

INSERT INTO public.leasehold_locks VALUES ('\x62696c6c696e67', 'e0cca296-5509-df67-8c80-64f5e0b90760', 0, 1798228463353140, 1798228463400538, 7258118400000000, 1, 42, '\x73616d706c65', '\x6e696768746c790072756e', NULL);
INSERT INTO public.leasehold_locks VALUES ('\x62696c6c696e67', 'd2b1f1d8-3f0a-d4f5-2dec-8a1e2091f5c9', 1, NULL, NULL, 7258118400000000, 1, 42, '\x73616d706c65', '\x', NULL);
INSERT INTO public.leasehold_locks VALUES ('\x62696c6c696e67', '19d8d35c-06ab-2cb2-ae93-7b5b8dd4c857', 2, NULL, NULL, 7258118400000000, 1, 42, '\x73616d706c65', '\x', NULL);
INSERT INTO public.leasehold_locks VALUES ('\x636f6e666967', 'a20248c7-f641-bea3-ab7e-1640ea5ac3a6', 0, 1798228463353143, 1798228463492889, 7258118400000000, NULL, 42, '\x73616d706c65', '\x', NULL);
INSERT INTO public.leasehold_locks VALUES ('\x636f6e666967', '2dc3b97b-1e90-788f-360b-3e5ad8dda3b1', 0, 1798228463353144, 1798228463497096, 7258118400000000, NULL, 42, '\x73616d706c65', '\x', NULL);
INSERT INTO public.leasehold_locks VALUES ('\x67707520e99481', 'd057527e-4742-18f5-8258-90879be68d02', 0, 1798228463353145, 1798228463516385, 7258118400000000, 4, 42, '\x73616d706c65', '\x', NULL);
INSERT INTO public.leasehold_locks VALUES ('\x61646d6974746564', 'da0914b6-c610-4361-7d03-e8cccc966d03', 0, NULL, NULL, 7258118400000000, 1, 42, '\x73616d706c65', '\x', 866283515270104521);

SELECT pg_catalog.setval('public.leasehold_locks_fence', 1798228463353147, true);

ALTER TABLE ONLY public.leasehold_locks
    ADD CONSTRAINT leasehold_locks_pkey PRIMARY KEY (owner, name);

CREATE INDEX leasehold_locks_queue ON public.leasehold_locks USING btree (name, ticket) WHERE (ticket >= 0);

