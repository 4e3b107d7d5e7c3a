# The aggregator and Mosquitto on one host. /etc/msprof-agent holds what make-secrets wrote for the head.
# Both use the host's network, so the certificate's name is also the name under which they meet.
name: msprof

services:
  broker:
    image: eclipse-mosquitto:2
    restart: unless-stopped
    network_mode: host
    volumes:
      - ./mosquitto.conf:/mosquitto/config/mosquitto.conf:ro
      - /etc/msprof-agent/server.pem:/etc/msprof-agent/server.pem:ro
      - /etc/msprof-agent/mosquitto:/etc/msprof-agent/mosquitto:ro

  aggregator:
    build: ..
    restart: unless-stopped
    network_mode: host
    init: true
    depends_on: [broker]
    environment:
      MSPROF_AGENT_CONFIG: /etc/msprof-agent/aggregator.toml
      CREDENTIALS_DIRECTORY: /etc/msprof-agent
    volumes:
      - store:/var/lib/msprof-aggregator
      - /etc/msprof-agent:/etc/msprof-agent:ro
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

volumes:
  store:
