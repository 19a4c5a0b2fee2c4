/* What a sandbox's init sends: who owns a socket, and which programs start. */
#pragma once

struct gate;

/* Takes all that is queued. The channel has ended once the enforcer's attribution is not open. */
void init_channel_receive(struct gate *gate);
