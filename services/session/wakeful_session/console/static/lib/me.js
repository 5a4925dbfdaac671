// Who is signed in. The server enforces roles; these only hide what it would refuse.

export const me = {};

export const mayWrite = () => me.role !== "read_only";
export const isAdmin = () => me.role === "admin" || me.role === "operator";
