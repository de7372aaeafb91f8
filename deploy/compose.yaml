# A bus and one node:
#   export BUS_TOKEN=t$(openssl rand -hex 16)
#   docker compose -f deploy/compose.yaml up --build --wait
name: mesh-tools

services:
  nats:
    image: docker.io/library/nats:2-alpine
    command: ["--config", "/etc/nats/mesh.conf"]
    environment:
      BUS_TOKEN: ${BUS_TOKEN:?set it to a secret that starts with a letter}
    ports: ["127.0.0.1:4222:4222"]
    volumes: ["./compose-nats.conf:/etc/nats/mesh.conf:ro", "nats:/data"]
    restart: unless-stopped

  node:
    image: mesh-tools:full
    build: { context: .., dockerfile: deploy/Containerfile, target: full }
    depends_on: [nats]
    # In the environment, where the health check finds them too.
    environment:
      MESH_TOOLS_CONFIG: /etc/mesh-tools/mesh-tools.toml
      MESH_TOOLS_NODE: compose
      MESH_TOOLS_BUS__URL: nats://nats:4222
      MESH_TOOLS_BUS__TOKEN: ${BUS_TOKEN}
    volumes: ["./compose.toml:/etc/mesh-tools/mesh-tools.toml:ro", "state:/var/lib/mesh-tools", "home:/home/mesh"]
    read_only: true
    tmpfs: ["/tmp:exec,mode=1777"]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    # More than shutdown_timeout and the longest stop_timeout together.
    stop_grace_period: 45s
    restart: unless-stopped

volumes:
  nats:
  state:
  home:
