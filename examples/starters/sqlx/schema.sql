CREATE TABLE wallets (balance bigint NOT NULL);
INSERT INTO wallets VALUES (0);
