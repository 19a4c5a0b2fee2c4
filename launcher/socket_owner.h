/* In init: answers the requests of base/socket_owner.h. */
#pragma once

/* `requests` raises SIGIO, and must be kept open. Standard error must still be fwctl's own. */
void socket_owner_open(int requests);

/* After SIGIO. It never blocks. */
void socket_owner_wake(void);
