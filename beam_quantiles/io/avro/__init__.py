"""Avro object container files. fastavro decodes their records."""
