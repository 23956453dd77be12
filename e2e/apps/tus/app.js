// A server for resumable uploads.

import { FileStore } from '@tus/file-store';
import { Server } from '@tus/server';

const datastore = new FileStore({ directory: process.env.DATABASE });
new Server({ path: '/files', datastore }).listen({ host: '127.0.0.1', port: process.env.PORT });
